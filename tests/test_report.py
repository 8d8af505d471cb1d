import numpy as np
import pandas as pd
import pytest
from builders import bag_cohort, openslide_tiles
from sklearn.metrics import roc_auc_score

import coverslip
from coverslip.explain.examples import cut_stored_tiles
from coverslip.report.figures import mean_roc
from coverslip.slides.painting import draw_map
from coverslip.slides.preview import Preview


def open_page(browser, path, width=1200):
    """The page, and all that it complained of or asked for beyond its own file."""
    page, trouble = browser.new_page(viewport={"width": width, "height": 900}), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on(
        "request", lambda r: r.url.startswith(("data:", path.as_uri())) or trouble.append(r.url)
    )
    page.goto(path.as_uri())
    return page, trouble


@pytest.mark.parametrize("width", [1200, 420])
def test_the_demo_report_in_a_browser(browser, demo, tmp_path, width):
    alone = tmp_path / "report.html"
    alone.write_bytes((demo / "report.html").read_bytes())
    page, trouble = open_page(browser, alone, width)
    best = pd.read_csv(demo / "metrics.csv").query("metric == 'auroc'")["value"].max()
    assert "synthetic" in page.inner_text("h1")
    assert f"AUROC of {best:.2f}" in page.inner_text(".headline")
    assert "30 patients with 36 files" in page.inner_text("#cohort")
    pictures = {"ROC curves": 1, "Confusion matrix": 1, "Attention map": 6, "Evidence map": 6}
    for name, number in (pictures | {"Tissue outline": 24}).items():
        assert page.get_by_alt_text(name).count() == number
    assert min(page.get_by_alt_text(f"A tile {side}").count() for side in ("for", "against")) > 12
    assert page.evaluate("[...document.images].every(i => i.naturalWidth > 0 && i.width > 40)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not trouble


def test_users_text_stays_text(browser, tmp_path):
    table, target = bag_cohort(tmp_path / "bags"), "../<i>y</i>"
    markup, formula = "<script>alert(1)</script> $a_$", '=HYPERLINK("x/y")'
    table[target] = table["label"].map({"yes": markup, "no": formula})
    table["patient"] = "=" + table["patient"]
    result = coverslip.run(tmp_path / "bags", table, target=target, out=tmp_path / "in/out")
    assert [path.name for path in (tmp_path / "in").iterdir()] == ["out"]
    for path in result.out.glob("*.csv"):
        assert not pd.read_csv(path, dtype=str).stack().str.startswith("=").any()
    again = coverslip.run(result.out / "study.toml")
    assert set(again.predictions["label"]) == {markup, formula}
    page, trouble = open_page(browser, result.report)
    assert markup in page.inner_text("#cohort") and target in page.inner_text("h1")
    assert page.locator("script, h1 i").count() == 0 and not trouble


def test_top_tiles_are_the_pixels_that_were_encoded(demo):
    slide, rows = demo / "phantom/slides/synthetic-01-a.svs", np.array([20, 3])
    stored = coverslip.read_features(next(demo.rglob("synthetic-01-a.h5")))
    expected = openslide_tiles(slide, stored.coords[rows], 256)
    assert np.array_equal(cut_stored_tiles(slide, stored, rows), expected)


def test_a_map_places_tiles_by_their_coordinates():
    white = np.full((80, 100, 3), 255, np.uint8)
    preview = Preview(white, white[..., 0], white[..., 0], np.array([5000, 2000, 100_000, 80_000]))
    picture = draw_map(preview, np.array([[102_000, 78_000]]), 2000, np.array([[0, 0, 0, 255]]))
    assert np.argwhere(picture[..., 0] < 99).tolist() == [[76, 97], [76, 98], [77, 97], [77, 98]]


def test_the_roc_curve_has_the_reported_area():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"label": ["a", "b"] * 45, "repeat": 0, "fold": np.arange(90) // 30})
    rows["prob_b"] = rng.normal(rows["label"] == "b") + 2 * rows["fold"]
    areas = [roc_auc_score(fold["label"], fold["prob_b"]) for _, fold in rows.groupby("fold")]
    x, y = mean_roc(rows, "b")
    assert np.trapezoid(y, x) == pytest.approx(np.mean(areas), abs=0.005)
