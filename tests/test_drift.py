"""`drift`, on synthetic rescans that shift, turn and flicker from day to day."""

import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
from builders import GREY, Colours, cli, stained, write_tiff

import coverslip
from coverslip.workflows import drift


def specimen():
    rgb, mask = np.full((1100, 1100, 3), 243, np.uint8), np.zeros((1100, 1100), np.uint8)
    cv2.fillPoly(mask, [np.array([[130, 150], [950, 120], [900, 700], [620, 960], [170, 800]])], 1)
    return np.where(mask[..., None], stained(1100, 1100), rgb)


def rescan(rgb, rng, dye=1.0, blur=0.0, specks=0, tint=1):
    """The light varies by 1% from day to day, and each colour by 0.4%."""
    light = 243 * (rgb / 243) ** dye
    for _ in range(specks):
        cv2.circle(light, rng.integers(100, 1000, 2).tolist(), 12, (70, 65, 60), -1)
    moved = cv2.getRotationMatrix2D((550, 550), rng.normal(0, 0.3), 1)
    moved[:, 2] += rng.uniform(-60, 60, 2)
    light = cv2.warpAffine(
        light, moved, (1100, 1100), None, cv2.INTER_CUBIC, borderValue=(243,) * 3
    )
    light = cv2.GaussianBlur(light, (0, 0), blur) if blur else light
    light = light * rng.normal(1, 0.01) * rng.normal(1, 0.004, 3) * tint
    return (light + rng.normal(0, 2, light.shape)).clip(0, 255).astype(np.uint8)


@pytest.fixture
def series(tmp_path):
    def write(days, start=1):
        rgb, rng = specimen(), np.random.default_rng(start)
        write_tiff(tmp_path / "baseline/colon.tiff", rgb, 1.0)
        for day, changes in enumerate(days, start):
            date = pd.Timestamp("2026-12-31") + pd.Timedelta(days=day)
            path = tmp_path / f"daily/{date:%Y-%m-%d}/Colon.tiff"
            write_tiff(path, rescan(rgb, rng, **changes), 1.0)
        return tmp_path / "baseline", tmp_path / "daily"

    return write


def test_stable_days_are_quiet_and_fading_is_caught_within_a_week(series, tmp_path):
    done = cli("drift", *series([{}] * 20), "--out", tmp_path / "o")
    assert done.exit_code == 0, done.stderr
    shutil.rmtree(tmp_path / "daily")
    fading = [{"dye": 0.98**day} for day in range(1, 8)]
    done = cli("drift", *series(fading, start=21), "--out", tmp_path / "o")
    history = pd.read_csv(tmp_path / "o/history.csv")
    assert done.exit_code == 3 and "likely fading" in done.stdout
    assert len(history) == 27 and history["alarm"][:20].mean() <= 0.05
    assert history["dye"].iloc[-1] == pytest.approx(100 * (0.98**7 - 1), abs=1.5)


def test_causes_are_named_and_another_slide_is_refused(series, tmp_path, monkeypatch):
    monkeypatch.setattr(drift, "write_drift_page", lambda *_: None)
    folders = series([{}, {"blur": 1.5}, {"specks": 40}, {"tint": (0.93, 1, 1)}, {"dye": 0.7}])
    write_tiff(tmp_path / "daily/2027-02-01/colon.tiff", stained(1100, 1100, 5), 1.0)
    encoder = coverslip.register_encoder("tints", Colours(), input_px=64, **GREY)
    result = coverslip.drift(*folders, out=tmp_path / "o")
    assert list(result.history["cause"]) == ["", "focus", "dust", "colour", "fading"]
    assert result.alarm and result.failed == ["2027-02-01/colon"]
    with pytest.raises(coverslip.CoverslipError, match="another baseline, encoder or run"):
        coverslip.drift(*folders, encoder=encoder, out=tmp_path / "o")
    features = coverslip.drift(*folders, encoder=encoder, out=tmp_path / "p").history["features"]
    assert features.iloc[-1] > 10 * features.iloc[0]
