import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from builders import stained, write_tiff
from PIL import Image

import coverslip
from coverslip import CoverslipError
from coverslip.slides.annotations import read_outlines
from coverslip.slides.grid import Tiling
from coverslip.slides.regions import Regions
from coverslip.stream.plan import SlideJob, plan_slide

TILING = Tiling(256, 0.5)


def square(left, top, side):
    corners = (0, 0), (side, 0), (side, side), (0, side), (0, 0)
    return [[256 * (left + x), 256 * (top + y)] for x, y in corners]


RING, HOLE, ISLAND = square(0, 0, 3), square(1, 1, 1), square(5, 3, 1)
INSIDE = {(x, y) for x in range(3) for y in range(3)} - {(1, 1)} | {(5, 3)}


def write_geojson(path, label="Tumor"):
    geometry = {"type": "MultiPolygon", "coordinates": [[RING, HOLE], [ISLAND]]}
    feature = {"geometry": geometry, "properties": {"classification": {"name": label}}}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))


def write_aperio(path):
    def region(points, negative):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
        return f'<Region Type="0" NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'

    regions = region(RING, 0) + region(HOLE, 1) + region(ISLAND, 0)
    path.write_text(
        f"<Annotations><Annotation><Regions>{regions}</Regions></Annotation></Annotations>"
    )


def write_asap(path):
    def annotation(cell):
        points = "".join(f'<Coordinate X="{x},0" Y="{y}"/>' for x, y in square(*cell, 1))
        return f'<Annotation Type="Polygon"><Coordinates>{points}</Coordinates></Annotation>'

    path.write_text(f"<ASAP_Annotations>{''.join(map(annotation, INSIDE))}</ASAP_Annotations>")


def write_mask(path):
    mask = np.zeros((4, 6), np.uint8)
    mask[tuple(np.array(list(INSIDE)).T[::-1])] = 1
    Image.fromarray(mask.repeat(5, 0).repeat(5, 1)).save(path)


@pytest.fixture
def slide(tmp_path):
    return write_tiff(tmp_path / "slides/s.tif", stained(1024, 1536))


def cells(slide, **regions):
    found = plan_slide(SlideJob("s", slide, 0.5, (TILING,), regions=Regions(**regions)))
    return set(map(tuple, found.grids[TILING].cells.tolist()))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("s.geojson", write_geojson),
        ("s.xml", write_aperio),
        ("s.xml", write_asap),
        ("s.png", write_mask),
    ],
)
def test_regions_with_holes_and_parts_keep_or_exclude_exactly_their_tiles(
    slide, tmp_path, name, write
):
    write(path := tmp_path / name)
    assert cells(slide, keep=(path,)) == INSIDE
    assert cells(slide, exclude=(path,)) == cells(slide) - INSIDE


def test_regions_that_do_not_fit_are_refused(slide, tmp_path):
    far = {"type": "Polygon", "coordinates": [square(40, 40, 3)]}
    (tmp_path / "far.json").write_text(json.dumps(far))
    Image.new("L", (100, 300), 255).save(tmp_path / "tall.png")
    write_geojson(tmp_path / "stroma.json", "Stroma")
    (tmp_path / "cut.xml").write_text("<Annotations><Annot")
    causes = {"far.json": "lie off", "tall.png": "not the shape", "cut.xml": "not readable"}
    for name, cause in causes.items():
        with pytest.raises(CoverslipError, match=f"{name}: .*{cause}"):
            coverslip.check(slide, keep_regions=tmp_path / name)
    with pytest.raises(CoverslipError, match=r"no outline has that class.*'Stroma'"):
        coverslip.check(slide, exclude_regions=tmp_path / "stroma.json", region_class="tumor")


def test_region_files_find_their_slides_and_a_changed_one_is_recomputed(slide, tmp_path):
    write_tiff(slide.with_name("other.tif"), stained(512, 512))
    write_geojson(tmp_path / "regions/s.tif.geojson")

    def embedded():
        options = {"encoder": "resnet18", "keep_regions": tmp_path / "regions"}
        result = coverslip.embed(slide.parent, out=tmp_path / "out", **options)
        assert result.failed == ["other"]
        return len(coverslip.read_features(result.folders["resnet18"] / "s.h5").coords)

    assert embedded() == 9
    Image.new("L", (6, 4), 1).save(tmp_path / "regions/s_mask.png")
    assert embedded() == 24


def test_every_real_annotation_file_gives_its_listed_classes_or_advice(data):
    for row in pd.read_csv(data / "annotations/index.csv").itertuples():
        path = data / "annotations" / row.file
        if path.suffix == ".ndpa":
            with pytest.raises(CoverslipError, match=r"not supported.*GeoJSON"):
                read_outlines(path)
            continue
        listed = {name: int(n) for name, n in (part.split("=") for part in row.classes.split("; "))}
        found = Counter(outline.label or "unclassified" for outline in read_outlines(path))
        assert found == +Counter(listed), row.file


def test_real_outlines_have_the_areas_that_imagescope_recorded(data):
    outlines = read_outlines(data / "annotations/aperio/TCGA-EJ-5518-01Z-00-DX1.xml")
    recorded = [29046449.6, 641099844.1, 3853031.2, 8308723.7]
    assert [outline.geometry.area for outline in outlines] == pytest.approx(recorded, rel=0.01)
