"""The network and its checkpoints, post-processing, and the scores of a segmentation."""

import hashlib
import io
import json
import zipfile

import cv2
import numpy as np
import pytest
import torch
from builders import draw_nuclei, lattice, openslide_tiles, stained, write_tiff
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from skimage.measure import label
from skimage.segmentation import watershed

import coverslip
from coverslip.cells import published
from coverslip.cells.blocks import find_nuclei, in_blocks
from coverslip.cells.crops import Crops, targets
from coverslip.cells.datasets import Labelled, read_dataset
from coverslip.cells.images import segment
from coverslip.cells.instances import Rules, label_nuclei
from coverslip.cells.metrics import Segmented, Tally, pair_centres
from coverslip.cells.network import Maps, NucleiNetwork
from coverslip.ledger import Ledger
from coverslip.slides.cutter import Cutter
from coverslip.slides.grid import Cutting, Tiling, plan_grid
from coverslip.slides.opening import open_slide

RULES = Rules([0.5] * 4, [0.5] * 4, [10] * 4, [20000] * 4, 64)


def true_maps(instances, classes, blur=0.0, seed=0):
    """What a perfect network would give, or with `blur`, a doubtful one."""
    parts = targets(instances)[1]
    chances = np.stack([parts > 0, parts == 1]).astype(np.float32)
    if blur:
        noise = np.random.default_rng(seed).normal(0, 0.35, chances.shape).astype(np.float32)
        chances = np.stack([cv2.GaussianBlur(own, (0, 0), blur) for own in chances + noise])
    kinds = np.maximum(classes - 1, 0)
    return np.array([*(255 * chances).clip(0, 255), kinds, 0 * kinds + 200], np.uint8)


@pytest.mark.parametrize("name", ["lizard_tiny", "lizard_base", "lizard_large", "pannuke_tiny"])
def test_keys_and_shapes_are_the_published_ones(data, name):
    dataset, size = name.split("_")
    path = data.parent / f"reference/hovernext-keys/{dataset}_convnextv2_{size}.json"
    with torch.device("meta"):
        network = NucleiNetwork(f"convnextv2_{size}", 7 if dataset == "lizard" else 5)
    shapes = {key: list(value.shape) for key, value in network.state_dict().items()}
    assert shapes == json.loads(path.read_text())


def test_an_archive_in_the_published_layout_loads_by_name(tmp_path, monkeypatch):
    name, network = "lizard_convnextv2_tiny", NucleiNetwork("convnextv2_atto", 7).eval()
    state = {f"module.{key}": value for key, value in network.state_dict().items()}
    torch.save({"model_state_dict": state, "best_loss": np.float64(0.3)}, weights := io.BytesIO())
    with zipfile.ZipFile(archive := tmp_path / f"{name}.zip", "w") as file:
        file.writestr(f"{name}/train/best_model", weights.getvalue())
        params = 'dataset = "lizard"\nencoder = "convnextv2_atto.fcmae_ft_in1k"'
        file.writestr(f"{name}/params.toml", params)
        for dataset, value in (("liz", 0.6), ("mit", 0.8)):
            lists = {"best_fg_f1": [value] * 7, "best_seed_f1": [value / 2] * 7}
            file.writestr(f"{name}/{dataset}_test_param_dict.json", json.dumps(lists))
        file.extractall(tmp_path / "unpacked")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(published, "RECORD", tmp_path.as_uri())
    with pytest.raises(coverslip.CoverslipError, match="is not the published"):
        published.find_model(name)
    assert not list((tmp_path / "cache").rglob("*.zip"))
    monkeypatch.setitem(published.CHECKSUMS, name, hashlib.md5(archive.read_bytes()).hexdigest())
    image = torch.rand(1, 3, 64, 64)
    for given_as in (name, str(archive), str(tmp_path / "unpacked" / name)):
        model = published.find_model(given_as)
        assert model.card.rules.marker == [0.3] * 6 + [0.4] and "no commercial use" in model.terms
        assert torch.equal(model.network()(image)[1], network(image)[1])
    torch.save({"model_state_dict": state, "code": print}, hostile := io.BytesIO())
    with pytest.raises(coverslip.CoverslipError, match="could run code"):
        published.read_checkpoint(hostile.getvalue(), name)


def test_eight_views_make_the_maps_turn_with_the_image():
    maps, image = Maps(NucleiNetwork("resnet10t", 2).eval(), 8, 4), torch.rand(1, 3, 32, 32)
    plain, turned = (maps(own).view(4, 24, 24) for own in (image, image.rot90(1, (2, 3))))
    assert torch.allclose(plain.rot90(1, (1, 2))[:2], turned[:2], atol=1e-5)


@pytest.mark.parametrize("zoom", [1, 2, 1.37])
def test_tiles_with_a_margin_show_their_neighbours(tmp_path, zoom):
    path = write_tiff(tmp_path / "s.tiff", stained(1500, 1500), 0.5 / zoom)
    with open_slide(path) as slide:
        grid = plan_grid(slide, 0.5 / zoom, Tiling(248, 0.5), Cutting(4))
        tiles = Cutter(slide, [grid]).cut(grid)[0]
    margin = round(4 * zoom)
    expected = openslide_tiles(path, grid.coords - margin, grid.read_px + 2 * margin)
    expected = [cv2.resize(own, (256, 256), interpolation=cv2.INTER_AREA) for own in expected]
    assert np.abs(tiles - np.array(expected, float)).mean() <= 2 * (zoom != 1)


def test_true_masks_come_back(data):
    found, total = 0, 0
    for folder in ("consep", "monuseg"):
        for image in read_dataset(data / "nuclei" / folder, 0.25, [], Ledger()).images:
            _, instances, classes = image.read()
            true = Segmented.of_masks(instances, classes)
            ours = segment(true_maps(instances, classes), RULES, instances.shape)
            found += len(pair_centres(true.xy, ours.xy, 4)[0])  # within 1 µm
            total += len(true.xy)
    print(f"{found / total:.4f} of {total:,}")
    assert found / total >= 0.98


def crowded(seed, side=600):
    """Nuclei that touch and overlap, and one shape that is too long to be any."""
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, side, (side**2 // 400, 2))
    _, instances, classes = draw_nuclei((side, side), xy, rng.integers(0, 3, len(xy)))
    instances[300:306, 40:500], classes[300:306, 40:500] = len(xy) + 1, 1
    return true_maps(instances, classes, 1.0, seed)


def test_the_watershed_is_scikit_images():
    maps = crowded(0)
    mask = maps[0] > 127
    theirs = watershed(255 - maps[1], label((maps[1] > 127) & mask), mask=mask, connectivity=2)
    ours = label_nuclei(maps, RULES)
    tally = Tally(1)
    pair = [Segmented.of_masks(own, np.minimum(own, 1)) for own in (theirs, ours)]
    tally.add_centres(*pair, 0.5)
    tally.add_shapes(*pair)
    assert tally.by_class["pq"][0] > 0.98 and np.mean((ours > 0) == (theirs > 0)) > 0.999


@pytest.mark.parametrize(("size", "shift"), [((1, 1), (0, 0)), ((2, 1), (1, 0)), ((3, 2), (2, 1))])
def test_the_block_grid_changes_no_nucleus(size, shift):
    maps, side = crowded(1), 150
    tiles = [
        ((x, y), maps[:, y * side :, x * side :][:, :side, :side])
        for y, x in np.ndindex(4, 4)
        if (x, y) != (2, 1)
    ]

    def nuclei(*grid):
        found = []
        for own in (find_nuclei(block, RULES) for block in in_blocks(tiles, *grid)):
            rings = np.split(own.points, np.flatnonzero(np.diff(own.owners)) + 1)
            facts = own.nuclei.xy.tolist(), own.nuclei.classes, own.nuclei.areas
            found += zip(*facts, (ring.tolist() for ring in rings), strict=False)
        return sorted(found)

    whole = nuclei((99, 99))
    assert nuclei(size, shift) == whole and len(whole) > 500
    assert max(np.ptp(own[3], axis=0).max() for own in whole) <= 128


@given(seed=st.integers(0, 10**6), sizes=st.tuples(st.integers(0, 30), st.integers(0, 30)))
def test_pairing_is_the_best_assignment(seed, sizes):
    true, found = (
        np.random.default_rng([seed, n]).uniform(0, 40, (size, 2)) for n, size in enumerate(sizes)
    )
    gaps = cdist(true, found)
    best = gaps[linear_sum_assignment(np.where(gaps <= 6, gaps, 1e6))]
    ours = gaps[pair_centres(true, found, 6)]
    assert len(ours) == (best <= 6).sum() and ours.sum() == pytest.approx(best[best <= 6].sum())


def test_scores_of_a_case_worked_by_hand():
    true, found = np.zeros((2, 2, 10, 200), int)
    for planes, nuclei in (
        (true, [(0, 10, 1), (30, 40, 1), (60, 70, 2), (90, 100, 2)]),
        (found, [(0, 8, 1), (30, 40, 2), (60, 70, 2), (150, 160, 2), (180, 190, 1)]),
    ):
        for number, (left, right, kind) in enumerate(nuclei, 1):
            planes[:, :, left:right] = np.reshape([7 * number, kind], (2, 1, 1))
    tally, pair = Tally(2), (Segmented.of_masks(*true), Segmented.of_masks(*found))
    tally.add_centres(*pair, 0.5)
    tally.add_shapes(*pair)
    values = tally.table(["a", "b"]).set_index(["class", "metric"])["value"]
    expected = {("all", "detection_f1"): 6 / 9, ("all", "pq"): 2.8 / 4.5, ("a", "f1"): 2 / 4}
    expected |= {("b", "f1"): 2 / 5, ("a", "pq"): 0.8 / 2, ("all", "mpq_plus"): (0.4 + 0.4) / 2}
    expected["a", "balanced_accuracy"] = (1 / 2 + 1 / 2) / 2
    assert values[list(expected)].to_dict() == pytest.approx(expected)


def test_crops_favour_rare_classes_and_keep_masks_on_their_pixels():
    rng = np.random.default_rng(0)
    xy = lattice(200, 200, 24, rng)
    planes = [draw_nuclei((200, 200), xy, np.full(len(xy), int(n == 0))) for n in range(10)]
    images = [Labelled(str(n), lambda own=own: own, 0.25, "", "") for n, own in enumerate(planes)]
    crops = [Crops(images, 2, 0.5, 64).draw(rng) for _ in range(60)]
    assert 0.25 < np.mean([(classes == 2).any() for *_, classes in crops]) < 0.55
    for rgb, _, parts, _ in crops:
        assert rgb[parts == 1][:, 1].mean() < rgb[parts == 0][:, 1].mean() - 0.15


def test_lizards_and_pannukes_arrays_read_like_pictures(tmp_path):
    rng = np.random.default_rng(0)
    xy = lattice(256, 256, 30, rng)
    rgb, instances, classes = draw_nuclei((256, 256), xy, rng.integers(0, 3, len(xy)))
    by_class = np.stack([instances * (classes == c) for c in (1, 2, 3, 4, 5, 0)], axis=2)
    arrays = {"lizard/valid_img": rgb, "lizard/valid_lab": np.dstack([instances, classes])}
    arrays |= {
        "pannuke/Fold 2/images/fold2/images": rgb * 1.0,
        "pannuke/Fold 2/masks/fold2/masks": by_class * 1.0,
    }
    for name, array in arrays.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / f"{name}.npy", array[None])
    expected = Segmented.of_masks(instances, classes)
    for name, mpp, third in (("lizard", 0.5, "lymphocyte"), ("pannuke", 0.25, "connective")):
        dataset = read_dataset(tmp_path / name, None, [], Ledger())
        (image,), found = dataset.images, Segmented.of_masks(*dataset.images[0].read()[1:])
        assert (image.mpp, image.split, dataset.classes[2]) == (mpp, "val", third)
        assert np.array_equal(found.labels, expected.labels) and np.array_equal(
            found.classes, expected.classes
        )
    for folder, plane in (("images", rgb), ("instances", instances.astype(np.uint16))):
        (tmp_path / "plain" / folder).mkdir(parents=True)
        Image.fromarray(plane).save(tmp_path / "plain" / folder / "a.png")
    with pytest.raises(coverslip.CoverslipError, match="give --image-mpp"):
        read_dataset(tmp_path / "plain", None, [], Ledger())
