from collections import Counter

import cv2
import numpy as np
import pytest
from builders import GLASS, all_tiles, damage_tiles, openslide_tiles, stained, write_tiff
from hypothesis import given
from hypothesis import strategies as st

from coverslip import CoverslipError
from coverslip.slides.cutter import Cutter
from coverslip.slides.grid import Tiling, cover, plan_grid
from coverslip.slides.isolated import IsolatedSlide
from coverslip.slides.opening import open_slide
from coverslip.slides.openslide_reader import OpenSlideReader
from coverslip.slides.tiff_reader import TiffReader
from coverslip.stream.plan import SlideJob
from coverslip.stream.tiles import stream_slides

# File, its scale, and how far a pixel may lie from OpenSlide's.
REAL = [
    ("aperio/cmu_small_region.svs", 0.499, 0),
    ("aperio/1065626.svs", 0.5026, 1),
    ("aperio/A9K0_1.svs", 0.19448, 1),
    ("aperio/A9K0_3.svs", 0.19448, 1),
    ("aperio/tcga-cr-7395-01a-01-ts1.svs", 0.5, 1),
    ("generic/CMU-1-Small-Region.jpeg.tiff", 0.499, 0),
]


@pytest.mark.parametrize(("name", "mpp", "tolerance"), REAL)
def test_native_tiles_are_openslides(data, name, mpp, tolerance):
    tiles, coords = all_tiles(data / "slides" / name, mpp=mpp, slide_mpp=mpp)
    expected = openslide_tiles(data / "slides" / name, coords, 256)
    assert np.abs(tiles.astype(int) - expected).max() <= tolerance


@pytest.mark.parametrize(("name", "mpp"), [REAL[i][:2] for i in (0, 2, 3, 5)])
@pytest.mark.parametrize("factor", [1.3, 2, 2.57, 4, 4.3])
def test_scaled_tiles_are_an_area_resize(data, name, mpp, factor):
    tiles, coords = all_tiles(data / "slides" / name, mpp=mpp * factor, slide_mpp=mpp)
    whole = openslide_tiles(data / "slides" / name, coords, round(256 * factor))
    expected = [cv2.resize(tile, (256, 256), interpolation=cv2.INTER_AREA) for tile in whole]
    assert np.abs(tiles.astype(int) - expected).mean() < 2


def test_both_readers_cut_the_same_tiles(data):
    path, tiles = data / "slides/aperio/cmu_small_region.svs", []
    for reader in (TiffReader, OpenSlideReader):
        with reader(path) as slide:
            grid = plan_grid(slide, 0.499, Tiling(299, 0.5))
            tiles.append(Cutter(slide, [grid]).cut(grid)[0])
    assert np.array_equal(*tiles)


@given(
    size=st.tuples(st.integers(20, 300), st.integers(20, 300)),
    stored=st.sampled_from([16, 48, 240, None]),
    side=st.integers(16, 130),
)
def test_tiles_reassemble_the_image(tmp_path_factory, size, stored, side):
    image = np.random.default_rng(0).integers(0, 255, (*size, 3), np.uint8)
    path = tmp_path_factory.mktemp("cut") / "slide.tif"
    with open_slide(write_tiff(path, image, tile=stored, compression="zlib")) as slide:
        grid = cover(slide, 0, side, side)
        tiles, _ = Cutter(slide, [grid]).cut(grid)
    padded = np.pad(image, ((0, side), (0, side), (0, 0)), constant_values=255)
    assert len(tiles) == -(-size[0] // side) * -(-size[1] // side)
    for tile, (x, y) in zip(tiles, grid.coords, strict=True):
        assert np.array_equal(tile, padded[y : y + side, x : x + side])


def test_each_stored_tile_is_decoded_once_for_all_tilings(tmp_path, monkeypatch):
    path = write_tiff(tmp_path / "s.tif", stained(2000, 2400), factors=(1, 8), tile=240)
    reads, read = [], IsolatedSlide.read_chunks
    monkeypatch.setattr(IsolatedSlide, "read_chunks", lambda *a: reads.extend(a[1]) or read(*a))
    job = SlideJob("s", path, 0.5, (Tiling(224, 0.5), Tiling(256, 0.5)))
    for slide in stream_slides([job], lambda *_: None, batch_size=3, workers=4):
        assert sum(len(batch.coords) for batch in slide) > 150
        assert not slide.plan.cutter._live
    assert [times for key, times in Counter(reads).items() if key[0] == 0] == [1] * 90


@pytest.mark.parametrize(("mpp", "unit"), [(0.23, "cm"), (0.29, "inch"), (0.5, "cm"), (0.6, "cm")])
def test_tiles_cover_the_same_microns_at_any_scan_scale(tmp_path, mpp, unit):
    side = round(400 / mpp)
    _, coords = all_tiles(write_tiff(tmp_path / "s.tif", stained(side, side), mpp, unit=unit))
    assert coords[1, 0] - coords[0, 0] == pytest.approx(128 / mpp, abs=1)


def test_a_scale_within_two_percent_is_not_resampled(tmp_path):
    path = write_tiff(tmp_path / "s.tif", stained(600, 600), 0.509)
    tiles, coords = all_tiles(path)
    assert np.array_equal(tiles, openslide_tiles(path, coords, 256))


@pytest.mark.parametrize("factors", [(1, 4, 16), (1, 3, 9), (1,)])
def test_a_far_corner_marker_keeps_its_place_on_every_level(tmp_path, factors):
    image, centre = stained(3001, 4003), np.array([3708, 2700])
    image[2664:2736, 3672:3744] = (90, 0, 90)
    path = write_tiff(tmp_path / "s.tif", image, 0.25, factors, compression="zlib")
    for factor in (*factors, 4):
        with open_slide(path) as slide:
            grid = plan_grid(slide, 0.25, Tiling(64, 0.25 * factor))
            tiles, _ = Cutter(slide, [grid]).cut(grid)
        assert factors[grid.level] == max(f for f in factors if f <= factor)
        tile, y, x = np.nonzero(tiles[..., 1] < 45)
        found = grid.coords[tile] + (np.stack([x, y], 1) + 0.5) * grid.span0_px / 64
        assert np.abs(found.mean(axis=0) - centre).max() <= factor


@pytest.mark.parametrize("reader", [TiffReader, OpenSlideReader])
def test_a_corrupt_tile_spoils_only_its_own_neighbourhood(tmp_path, reader):
    path = write_tiff(tmp_path / "s.tif", stained(1536, 1536))
    damage_tiles(path, [7])
    with reader(path) as slide:
        grid = cover(slide, 0, 256, 256)
        tiles, sound = Cutter(slide, [grid]).cut(grid)
    assert not sound[7] and sound.sum() >= 32
    assert np.array_equal(tiles[sound], openslide_tiles(path, grid.coords[sound], 256))


def test_unusable_slides_name_their_cause(tmp_path):
    tissue = stained(1500, 1500)
    cut = write_tiff(tmp_path / "cut.tif", tissue)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    (tmp_path / "empty.svs").touch()
    (tmp_path / "text.svs").write_text("<html>Access denied</html>")
    damage_tiles(write_tiff(tmp_path / "ruined.tif", tissue), range(12))
    write_tiff(tmp_path / "blank.tif", np.full_like(tissue, GLASS))
    write_tiff(tmp_path / "unscaled.tif", tissue, None)
    write_tiff(tmp_path / "72dpi.tif", tissue, 352.8, unit="inch")
    write_tiff(tmp_path / "coarse.tif", tissue, 2.0)
    causes = {
        "cut.tif": "truncated",
        "empty.svs": "empty",
        "text.svs": "not a slide",
        "ruined.tif": "cannot be decoded",
        "blank.tif": "no tissue found",
        "unscaled.tif": "no scale.*--slide-mpp",
        "72dpi.tif": "implausible scale.*--slide-mpp",
        "coarse.tif": "too coarse",
    }
    for name, cause in causes.items():
        with pytest.raises(CoverslipError, match=f"{name}: .*{cause}"):
            all_tiles(tmp_path / name)
