import io
import struct
import sys

import numpy as np
import openslide
import pandas as pd
import pytest
import tifffile
from builders import COARSE, GLASS, all_tiles, cli, reasons, stained, write_tiff
from PIL import Image, ImageCms

import coverslip
from coverslip import CoverslipError
from coverslip.slides.cutter import Cutter
from coverslip.slides.formats import open_reader
from coverslip.slides.grid import cover
from coverslip.slides.opening import open_slide
from coverslip.slides.openslide_reader import OpenSlideReader
from coverslip.stream import plan


def whole_image(path, **options):
    with open_slide(path, **options) as slide:
        base = slide.levels[0]
        grid = cover(slide, 0, *[max(base.width, base.height)] * 2)
        return Cutter(slide, [grid]).cut(grid)[0][0, : base.height, : base.width]


def test_every_real_slide_gives_its_listed_facts_or_a_cause(data):
    listed = pd.read_csv(data / "slides/index.csv")
    for row in listed[~listed["repo"].isna()].itertuples():
        if "this file is the" in str(row.associated):
            continue
        if "test-mask" in row.file:
            with pytest.raises(CoverslipError, match="not an 8-bit RGB image"):
                open_slide(data / "slides" / row.file)
            continue
        with open_slide(data / "slides" / row.file) as slide:
            base = slide.levels[0]
            assert (base.width, base.height, len(slide.levels)) == (
                row.width,
                row.height,
                row.levels,
            )
            if pd.notna(row.mpp):
                assert slide.claimed_mpp[0] == pytest.approx(row.mpp, rel=1e-3)
    result = coverslip.check(data / "slides")
    assert "fluorescence" in reasons(result)["hamamatsu/test3-TRITC 2 (560)"]
    assert "implausible scale of 1000" in reasons(result)["generic/N1_BB_563479_1"]
    assert list(result.files["sample"]).count("dicom/cmu_jpeg") == 1


@pytest.mark.parametrize("name", ["generic/*.webp.tiff", "dicom/cmu_jpeg/*8212.dcm"])
def test_copies_that_openslide_refuses_show_the_same_slide(data, name):
    with openslide.OpenSlide(data / "slides/aperio/cmu_small_region.svs") as slide:
        expected = np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]
    difference = whole_image(next((data / "slides").glob(name))).astype(int) - expected
    assert np.abs(difference).mean() < 7 and np.abs(difference.mean(axis=(0, 1))).max() < 1.5


def test_a_missing_dicom_extra_says_how_to_install_it(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "wsidicom", None)
    with pytest.raises(CoverslipError, match="pip install wsidicom"):
        open_reader(next((data / "slides").glob("dicom/cmu_jpeg/*8212.dcm")))


def write_ome(path, rgb, planar):
    sizes = {"PhysicalSizeX": 500, "PhysicalSizeY": 500}
    metadata = sizes | {f"{name}Unit": "nm" for name in sizes}
    options = {"photometric": "rgb", "tile": (128, 128), "compression": "zlib"}
    options["planarconfig"] = "separate" if planar else "contig"
    levels = [np.moveaxis(level, 2, 0) if planar else level for level in (rgb, rgb[::2, ::2])]
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(levels[0], subifds=1, metadata=metadata, **options)
        tiff.write(levels[1], subfiletype=1, **options)


WRITERS = {
    "s.ome.tiff": lambda path, rgb: write_ome(path, rgb, planar=False),
    "s.ome.tif": lambda path, rgb: write_ome(path, rgb, planar=True),
    "s.tif": lambda path, rgb: write_tiff(path, rgb, tile=None, compression="lzw"),
    "s.TIFF": lambda path, rgb: write_tiff(path, rgb, compression="zstd", unit="inch"),
    "s.png": lambda path, rgb: Image.fromarray(rgb).save(path, dpi=(50_800, 50_800)),
    "s.svs": lambda path, rgb: Image.fromarray(rgb).save(path, "PNG", dpi=(50_800, 50_800)),
    "s.ndpi": lambda path, rgb: write_tiff(path, rgb, compression=None),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_layout_gives_the_same_pixels_and_scale(tmp_path, name):
    rgb = stained(700, 1300)
    WRITERS[name](tmp_path / name, rgb)
    assert np.array_equal(whole_image(tmp_path / name), rgb)
    row = coverslip.check(tmp_path).files.iloc[0]
    assert (row["sample"], row["mpp"]) == ("s", pytest.approx(0.5))
    assert row["levels"] == (2 if ".ome" in name else 1)


def test_a_second_scene_is_refused_and_a_label_is_not(tmp_path):
    for name, other in (("scenes", stained(1200, 900)), ("label", stained(200, 300))):
        with tifffile.TiffWriter(tmp_path / f"{name}.ome.tif", ome=True) as tiff:
            tiff.write(stained(700, 1300), tile=(256, 256), metadata={"PhysicalSizeX": 0.5})
            tiff.write(other, tile=(256, 256))
    result = coverslip.check(tmp_path)
    assert (
        list(result.files["sample"]) == ["label"] and "several scenes" in reasons(result)["scenes"]
    )


def test_a_large_jpeg_needs_a_scale_and_print_resolution_is_none(tmp_path):
    Image.fromarray(stained(1100, 1300)).save(tmp_path / "s.jpg", dpi=(1200, 1200), quality=95)
    with pytest.raises(CoverslipError, match="implausible scale"):
        all_tiles(tmp_path / "s.jpg")
    assert len(all_tiles(tmp_path / "s.jpg", slide_mpp=0.5)[0]) >= 20


def test_transparent_areas_are_glass(tmp_path):
    rgba = np.zeros((1024, 2560, 4), np.uint8)
    rgba[:, 1024:1536] = np.dstack([stained(1024, 512), np.full((1024, 512), 255)])
    Image.fromarray(rgba).save(tmp_path / "s.png")
    write_tiff(tmp_path / "s.tif", rgba, compression="zlib", extrasamples=["unassalpha"])
    for name in ("s.png", "s.tif"):
        assert set(all_tiles(tmp_path / name, slide_mpp=0.5)[1][:, 0]) == {1024, 1280}


class SparseCanvas(openslide.ImageSlide):
    """Stands in for OpenSlide on a MIRAX file: a mostly empty canvas, with bounds."""

    def __init__(self, path):
        rgba = np.zeros((4096, 4096, 4), np.uint8)
        rgba[2560:3072, 3072:3584] = np.dstack([stained(512, 512), np.full((512, 512), 255)])
        super().__init__(Image.fromarray(rgba))
        self.regions = []

    @property
    def properties(self):
        bounds = {"x": 3000, "y": 2500, "width": 1000, "height": 700}
        facts = {f"bounds-{name}": str(value) for name, value in bounds.items()}
        return {f"openslide.{k}": v for k, v in (facts | {"vendor": "mirax"}).items()}

    def read_region(self, location, level, size):
        self.regions.append(location)
        return super().read_region(location, level, size)


def test_only_the_bounds_are_read_and_qupath_regions_start_there(tmp_path, monkeypatch):
    monkeypatch.setattr(openslide, "OpenSlide", SparseCanvas)
    monkeypatch.setattr(plan, "open_slide", lambda path, icc: OpenSlideReader(path))
    ring = [[72, 60], [328, 60], [328, 572], [72, 572], [72, 60]]
    (tmp_path / "s.geojson").write_text(f'{{"type": "Polygon", "coordinates": [{ring}]}}')
    tiling, regions = plan.Tiling(256, 0.5), plan.Regions(keep=(tmp_path / "s.geojson",))
    found = plan.plan_slide(plan.SlideJob("s", tmp_path, 0.5, (tiling,), regions=regions))
    assert found.grids[tiling].coords.tolist() == [[3072, 2560], [3072, 2816]]
    assert np.min(found.cutter.slide._handle.regions) >= 2048


def test_files_that_cannot_be_read_are_named_with_advice(tmp_path):
    write_tiff(tmp_path / "good.tif", stained(600, 600))
    for name in ("a.isyntax", "b.vsi", "c.mrxs", "d.mrxs", "e.svs.partial", "f.zip"):
        (tmp_path / name).write_bytes(b"some bytes of another format")
    (tmp_path / "d").mkdir()
    (tmp_path / "d/Slidedat.ini").write_text("[DATAFILE]\nFILE_0 = Data0000.dat\n")
    tifffile.imwrite(tmp_path / "g.ome.tif", np.ones((4, 1100, 1100), np.uint16), ome=True)
    glow = np.zeros((1100, 1100, 3), np.uint8)
    glow[300:600, :, 2] = 200
    write_tiff(tmp_path / "h.tif", glow)
    expected = {"a": "Convert it", "b": "Olympus", "c": "Slidedat.ini", "d": "Data0000.dat"}
    expected |= {"e.svs": "unfinished", "f.zip": "Unpack", "g": "fluorescence", "h": "fluorescence"}
    found = reasons(coverslip.check(tmp_path))
    assert found.keys() == expected.keys()
    assert all(expected[name] in found[name] for name in expected)
    assert cli("check", tmp_path).exit_code == 1


def test_a_column_overrides_a_wrong_scale_in_every_stage(tmp_path):
    description = "Aperio Image Library\n|AppMag = 20|MPP = 0,25"
    write_tiff(tmp_path / "in/a.svs", stained(1024, 2048), None, description=description)
    write_tiff(tmp_path / "in/b.tif", stained(1024, 2048, 1), None)
    assert "a (20x, 0.25 µm/px)" in cli("check", tmp_path / "in").stderr
    table = pd.DataFrame({"file": ["a", "b"], "um": ["0,5", "1"]})
    result = coverslip.embed(tmp_path / "in", table, mpp_column="um", out=tmp_path / "o", **COARSE)
    stored = [coverslip.read_features(result.folders["resnet18"] / f"{n}.h5") for n in "ab"]
    assert [(s.attrs["slide_mpp"], len(s.coords)) for s in stored] == [(0.5, 2), (1, 8)]
    with pytest.raises(CoverslipError, match=r"rows 3 hold 250\.0"):
        coverslip.embed(
            tmp_path / "in",
            table.assign(um=[1, 250]),
            mpp_column="um",
            out=tmp_path / "o",
            **COARSE,
        )


def test_a_colour_profile_is_applied_once_and_only_when_asked(data, tmp_path):
    with open_slide(data / "slides/aperio/1065626.svs") as scan:
        profile = scan.icc_profile
    rgb = stained(1024, 1024)
    path = write_tiff(tmp_path / "s.tif", rgb, compression="zlib", iccprofile=profile)
    source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
    expected = np.asarray(ImageCms.profileToProfile(Image.fromarray(rgb), source, srgb))
    assert np.abs(expected.astype(int) - rgb).mean() > 3
    assert np.array_equal(whole_image(path), rgb)
    assert np.array_equal(whole_image(path, icc=True), expected)
    results = [
        coverslip.embed(path, out=tmp_path / "o", icc=icc, **COARSE) for icc in (False, True)
    ]
    plain, converted = (coverslip.read_features(r.folders["resnet18"] / "s.h5") for r in results)
    assert converted.attrs["recipe"]["icc"] and not np.allclose(plain.features, converted.features)


def test_input_past_the_limits_is_refused_from_its_header(tmp_path):
    def empty(name, side, mpp):
        shape = {"shape": (side, side, 3), "dtype": "uint8", "tile": (16_384, 16_384)}
        tiles = iter([b""] * (side // 16_384 + 1) ** 2)
        scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"}
        tifffile.imwrite(tmp_path / name, tiles, compression="zlib", bigtiff=True, **shape, **scale)

    empty("wide.tif", 1_100_000, 0.25)
    empty("many.tif", 900_000, 0.5)
    Image.new("RGB", (2000, 2000), (GLASS,) * 3).save(tmp_path / "bomb.jpg")
    jpeg = (tmp_path / "bomb.jpg").read_bytes()
    huge = jpeg.replace(struct.pack(">HH", 2000, 2000), struct.pack(">HH", 60_000, 60_000), 1)
    (tmp_path / "bomb.jpg").write_bytes(huge)
    for name, limit in (("wide.tif", "a side"), ("many.tif", "tiles"), ("bomb.jpg", "pixels")):
        with pytest.raises(CoverslipError, match=rf"limit of [\d,]+ {limit}"):
            coverslip.check(tmp_path / name)
    with (tmp_path / "table.csv").open("wb") as table:
        table.truncate(2**30)
    with pytest.raises(CoverslipError, match="limit of 512 MiB"):
        coverslip.check(tmp_path, tmp_path / "table.csv")
