import cv2
import numpy as np
import pytest
from builders import GLASS, all_tiles, reasons, stained, write_tiff
from PIL import Image

import coverslip
from coverslip.slides.tissue import find_tissue

MPP = 16
INKS = {
    "green": (40, 150, 120),
    "blue": (30, 70, 190),
    "black": (35, 30, 35),
    "red": (215, 25, 30),
    "orange": (240, 70, 20),
}


def canvas(glass=(GLASS,) * 3):
    return np.full((400, 600, 3), glass, np.uint8)


def section(image, rows, columns, colour):
    patch = image[rows, columns]
    shade = np.random.default_rng(0).uniform(0.7, 1.3, (*patch.shape[:2], 1))
    patch[:] = patch * (np.array(colour) / GLASS) ** shade
    return rows, columns


@pytest.mark.parametrize("ink", INKS)
def test_ink_is_out_on_glass_and_on_tissue_while_nuclei_and_blood_stay(ink):
    image = canvas()
    section(image, slice(40, 360), slice(200, 560), (225, 160, 200))
    image[60:140, 220:300] = image[60:140, 400:480] = GLASS
    nuclei = section(image, slice(60, 140), slice(220, 300), (85, 50, 135))
    blood = section(image, slice(60, 140), slice(400, 480), (205, 50, 95))
    stroke = section(image, slice(250, 280), slice(30, 500), INKS[ink])
    tissue, found = find_tissue(image, MPP)
    assert not tissue[stroke].any() and found[stroke].all()
    assert tissue[nuclei].all() and tissue[blood].all() and tissue[300:350, 210:550].all()


@pytest.mark.parametrize("glass", [(243, 243, 243), (228, 224, 232), (255, 255, 255)])
def test_pale_and_brown_sections_stay_beside_a_dark_one(glass):
    image, colours = canvas(glass), [(90, 45, 130), (238, 228, 238), (140, 95, 60), (222, 226, 238)]
    places = [
        section(image, slice(100, 300), slice(20 + 150 * i, 120 + 150 * i), colour)
        for i, colour in enumerate(colours)
    ]
    tissue = find_tissue(image, MPP).tissue
    assert all(tissue[place].mean() > 0.95 for place in places)
    assert tissue.sum() < 1.1 * 4 * 200 * 100


def test_shadows_edges_dust_and_tint_are_not_tissue():
    rng, image = np.random.default_rng(0), canvas((232, 226, 234)).astype(float)
    image[:60] *= np.linspace(0.5, 1, 60)[:, None, None]
    image[:, 500:504] *= 0.3
    image[tuple(rng.integers(0, 400, (2, 80)))] *= 0.5
    noisy = image + rng.normal(0, 1, (400, 600, 1))
    assert not find_tissue(noisy.astype(np.uint8), MPP).tissue.any()


def test_fat_is_kept_with_its_spaces_and_a_large_lumen_is_not():
    image = canvas()
    image[50:350:6, 50:550] = image[50:350, 50:550:6] = (232, 205, 225)
    image[150:250, 250:350] = GLASS
    tissue = find_tissue(image, MPP).tissue
    assert tissue[60:140, 60:540].all() and not tissue[165:235, 265:335].any()


def test_glass_between_tissue_and_the_scans_edge_is_not_tissue():
    image = canvas()
    section(image, slice(3, 200), slice(100, 300), (225, 160, 200))
    tissue = find_tissue(image, MPP).tissue
    assert tissue[3:200, 100:300].all() and not tissue[0].any()


def test_a_half_millimetre_core_on_a_large_canvas_yields_tiles(tmp_path):
    image = np.full((5000, 10_000, 3), GLASS, np.uint8)
    image[4000:4125, 9000:9125] = stained(125, 125)
    path = write_tiff(tmp_path / "s.tif", image, 4.0, (1, 4))
    _, coords = all_tiles(path, tile_px=32, mpp=4)
    assert 12 <= len(coords) <= 25 and np.abs(coords + 16 - [9062, 4062]).max() < 85


@pytest.mark.parametrize("name", ["pen_green", "pen_black", "coverslip_he"])
def test_under_a_twentieth_of_a_labelled_artefact_is_kept(data, name):
    folder = data / "slides/thumbnails"
    rgb = np.asarray(Image.open(folder / f"{name}.jpg"))
    artefact = np.asarray(Image.open(folder / f"{name}_mask.png").convert("L")) > 0
    assert find_tissue(rgb, 24_000 / max(rgb.shape)).tissue[artefact].mean() < 0.05


def test_the_published_tissue_mask_is_covered(data):
    rgb = np.asarray(Image.open(data / "slides/thumbnails/test-mask_slide.jpg"))
    theirs = np.asarray(Image.open(data / "slides/generic/test-mask.tif")) > 0
    ours = find_tissue(rgb, 4.03).tissue
    assert ours[theirs].mean() > 0.98 and theirs[ours].mean() > 0.85


def test_blurred_tiles_are_dropped_and_a_blurred_slide_is_named(data, tmp_path):
    sharp = np.asarray(Image.open(data / "slides/ome/HE_example.tif"))[:1024, :1024]
    soft = cv2.GaussianBlur(sharp, (0, 0), 5)
    pale = (255 - (255 - sharp) * 0.2).astype(np.uint8)
    for name, image in {"half": np.hstack([sharp, soft]), "soft": soft, "pale": pale}.items():
        write_tiff(tmp_path / f"in/{name}.tif", image)
    result = coverslip.embed(tmp_path / "in", out=tmp_path / "out", encoder="resnet18")
    half, pale = (
        coverslip.read_features(result.folders["resnet18"] / f"{n}.h5") for n in ("half", "pale")
    )
    assert half.coords[:, 0].max() < 1024 and min(len(half.coords), len(pale.coords)) >= 15
    assert half.attrs["blurred_tiles"] >= 15 and "tiles are blurred" in reasons(result)["soft"]
    sheet = (tmp_path / "out/masks.html").read_text()
    assert sheet.index("soft:") < sheet.index("half:") < sheet.index("pale:")


def test_the_whitespace_limit_drops_tiles_by_their_share(tmp_path):
    image = stained(256, 1024)
    for tile, rows in enumerate((0, 100, 140, 170)):
        image[:rows, 256 * tile : 256 * (tile + 1)] = GLASS
    path = write_tiff(tmp_path / "s.tif", image, compression="zlib")
    result = coverslip.embed(path, out=tmp_path / "out", encoder="resnet18", max_whitespace=0.6)
    stored = coverslip.read_features(result.folders["resnet18"] / "s.h5")
    assert stored.coords[:, 0].tolist() == [0, 256, 512] and stored.attrs["white_tiles"] == 1
