import shutil

import numpy as np
import pytest
from builders import COARSE, cli, damage_tiles, reasons, stained, stored_vectors, write_tiff
from PIL import Image

import coverslip
from coverslip.features.encoding import Encoding


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that reached the encoders."""
    sizes, encode = [], Encoding.encode

    def counting(self, pixels, *rest):
        sizes.append(len(pixels))
        return encode(self, pixels, *rest)

    monkeypatch.setattr(Encoding, "encode", counting)
    return sizes


@pytest.fixture
def slides(tmp_path):
    for seed, name in enumerate(("a.1", "a.2", "site/b")):
        write_tiff(tmp_path / f"slides/{name}.tif", stained(1024, 2048, seed))
    return tmp_path / "slides"


def test_every_real_svs_embeds(data, tmp_path):
    arguments = "embed", data / "slides/aperio", "--encoder", "resnet18", "--out", tmp_path
    assert cli(*arguments).exit_code == 1
    assert "tcga-cr-7395-01a-01-ts1,read" in (tmp_path / "excluded.csv").read_text()
    assert cli(*arguments, "--slide-mpp", 0.5).exit_code == 0
    scales = {f.stem: coverslip.read_features(f).attrs["slide_mpp"] for f in tmp_path.rglob("*.h5")}
    assert len(scales) == 5
    assert (scales["A9K0_3"], scales["tcga-cr-7395-01a-01-ts1"]) == (0.19448, 0.5)


def test_a_rerun_does_only_what_is_missing_or_stale(slides, tmp_path, encoded):
    def tiles_embedded(source=slides, **options):
        encoded.clear()
        coverslip.embed(source, out=tmp_path / "out", **COARSE | options)
        return sum(encoded)

    assert tiles_embedded() == 6
    assert tiles_embedded(workers=1) == 0
    write_tiff(slides / "a.1.tif", stained(1024, 2048, seed=9))
    assert tiles_embedded() == 2
    next((tmp_path / "out").rglob("b.h5")).write_bytes(b"cut short")
    assert tiles_embedded() == 2
    moved = slides.rename(tmp_path / "moved")
    (moved / "a.2.tif").rename(moved / "renamed.tif")
    assert tiles_embedded(moved) == 0
    assert tiles_embedded(moved, mpp=1.0) == 24
    assert tiles_embedded(moved) == 0


def test_a_corrected_scale_is_recomputed(tmp_path):
    slide = write_tiff(tmp_path / "s.tif", stained(1024, 1024), None)
    for given, tiles in ((0.5, 1), (1.0, 4)):
        result = coverslip.embed(slide, out=tmp_path / "out", slide_mpp=given, **COARSE)
        assert len(coverslip.read_features(result.folders["resnet18"] / "s.h5").coords) == tiles


def test_encoders_share_one_decode_and_match_their_own_runs(slides, tmp_path, encoded):
    both = coverslip.embed(slides, out=tmp_path / "a", mpp=2, encoder=["resnet18", "resnet50"])
    assert sum(encoded) == 6
    alone = coverslip.embed(slides, out=tmp_path / "b", mpp=2, encoder="resnet50", workers=1)
    one, other = (coverslip.read_features(r.folders["resnet50"] / "a.2.h5") for r in (both, alone))
    assert np.array_equal(one.features, other.features)


def test_a_corrupt_tile_is_dropped_and_counted(tmp_path):
    damage_tiles(write_tiff(tmp_path / "in/s.tif", stained(1024, 1280)), [6])
    result = coverslip.embed(tmp_path / "in", out=tmp_path / "out", encoder="resnet18")
    stored = coverslip.read_features(result.folders["resnet18"] / "s.h5")
    assert (len(stored.features), stored.attrs["damaged_tiles"]) == (19, 1)
    assert [256, 256] not in stored.coords.tolist()


def test_a_slide_that_fails_midway_leaves_no_file_and_spares_the_rest(slides, tmp_path):
    damage_tiles(write_tiff(slides / "a.15.tif", stained(1024, 2048), factors=(1, 8)), [31])
    result = coverslip.embed(slides, out=tmp_path / "out", **COARSE)
    assert "cannot be decoded" in reasons(result)["a.15"]
    files = sorted(path.name for path in result.folders["resnet18"].rglob("*") if path.is_file())
    assert files == ["a.1.h5", "a.2.h5", "b.h5"]


def test_patches_of_any_size_share_shards_that_follow_their_changes(tmp_path, encoded):
    patches = tmp_path / "patches"
    patches.mkdir()
    for seed, name in enumerate(("a.png", "b.JPG", "c.tif", "d.png")):
        Image.fromarray(stained(60 + seed // 2, 60, seed)).save(patches / name)
    (patches / "broken.png").write_bytes(b"\x89PNG")

    def stored():
        result = coverslip.embed(patches, out=tmp_path / "out", encoder="resnet18")
        assert result.failed == ["broken"]
        return stored_vectors(result.folders["resnet18"])

    before = stored()
    assert sorted(before) == ["a", "b", "c", "d"] and sum(encoded) == 4
    shutil.copy(patches / "a.png", patches / "e.png")
    Image.fromarray(stained(60, 60, 9)).save(patches / "a.png")
    after = stored()
    assert sum(encoded) == 5
    assert np.array_equal(after["e"], before["a"]) and not np.allclose(after["a"], before["a"])


def test_images_need_an_encoder(slides, tmp_path):
    with pytest.raises(coverslip.CoverslipError, match=r"dinov2-small.*resnet50.*h-optimus-0"):
        coverslip.embed(slides, out=tmp_path / "out")
    with pytest.raises(coverslip.CoverslipError, match="Did you mean 'resnet50'"):
        coverslip.embed(slides, out=tmp_path / "out", encoder="resnet500")
