"""Where weights come from, encoders from outside the catalogue, and `encoders verify`."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import published
import pytest
import timm
import torch
import transformers
from builders import cli, stained, stored_vectors, write_tiff
from PIL import Image
from torchvision import transforms

import coverslip
from coverslip.encoders import registry
from coverslip.encoders.catalogue import CATALOGUE
from coverslip.encoders.networks import load_network
from coverslip.encoders.weights import look_in, require_access
from coverslip.slides.isolated import IsolatedSlide

IMAGENET = {"mean_rgb": (0.485, 0.456, 0.406), "std_rgb": (0.229, 0.224, 0.225)}
KAIKO = "1aurent/vit_small_patch16_224.kaiko_ai_towards_large_pathology_fms"


@pytest.fixture
def patch(tmp_path):
    (tmp_path / "patches").mkdir()
    Image.fromarray(stained(256, 256)).save(path := tmp_path / "patches/a.png")
    return path


@pytest.fixture
def small(monkeypatch):
    """A checkpoint that fits both kaiko-s16 and lunit-s16, which are cut to one block."""
    for name in ("kaiko-s16", "lunit-s16"):
        monkeypatch.setitem(CATALOGUE, name, replace(CATALOGUE[name], options={"depth": 1}))
    return published.timm_vit("vit_small_patch16_224")({"depth": 1})[0]


@pytest.fixture(autouse=True)
def forget_registered_encoders():
    yield
    registry.REGISTERED.clear()


def vector_of(patch, encoder, **options):
    result = coverslip.embed(
        patch.parent, encoder=encoder, out=patch.parent.parent / "o", **options
    )
    return torch.tensor(stored_vectors(*result.folders.values())["a"])


def tiny(seed=0, kernel=8):
    torch.manual_seed(seed)
    layers = torch.nn.Conv2d(3, 6, kernel, 8), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(1)
    return torch.nn.Sequential(*layers, torch.nn.Flatten())


def test_a_gated_model_fails_before_any_slide_is_opened(hub, cohort, tmp_path, monkeypatch):
    (hub / "MahmoodLab/UNI/gated").mkdir(parents=True)
    checked = cli("check", cohort, "--encoder", "uni")
    monkeypatch.setattr(IsolatedSlide, "__init__", lambda *_: pytest.fail("a slide was opened"))
    for done in (checked, cli("embed", cohort, "--encoder", "uni", "--out", tmp_path / "out")):
        assert done.exit_code == 2
        assert "Ask for access at https://huggingface.co/MahmoodLab/UNI" in done.stderr


def test_weights_off_the_hub_say_where_to_get_them(patch):
    with pytest.raises(coverslip.CoverslipError, match=r"ctranspath\.pth.*TransPath.*--weights"):
        vector_of(patch, "ctranspath")


def test_a_downloaded_folder_serves_a_node_with_no_hub(hub, small, patch, tmp_path):
    published.save(hub / KAIKO / "model.safetensors", small)
    online = vector_of(patch, "kaiko-vits16")
    assert cli("encoders", "download", "kaiko-s16", "--weights", tmp_path / "w").exit_code == 0
    shutil.rmtree(hub), shutil.rmtree(tmp_path / "o")
    assert (vector_of(patch, "kaiko-s16", weights=tmp_path / "w") == online).all()


def test_one_file_is_never_taken_for_two_encoders(small, tmp_path):
    published.save(tmp_path / "model.safetensors", small)
    with pytest.raises(coverslip.CoverslipError, match=r"kaiko-s16/model\.safetensors"):
        look_in(tmp_path, [CATALOGUE["kaiko-s16"], CATALOGUE["lunit-s16"]])


class RunsCode:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


def test_loading_is_strict_and_runs_no_code(small, tmp_path):
    faults = {
        "also holds reg_token": small | {"reg_token": torch.zeros(1, 4, 384)},
        "lacks norm.bias": {key: value for key, value in small.items() if key != "norm.bias"},
        "other shapes": small | {"pos_embed": torch.zeros(1, 1370, 384)},
        "could run code": small | {"extra": RunsCode(tmp_path / "ran")},
    }
    for message, state in faults.items():
        path = published.save(tmp_path / message / "vits16.pth", state)
        with pytest.raises(coverslip.CoverslipError, match=f"vits16.pth: .*{message}"):
            load_network(*look_in(path.parent, [CATALOGUE["kaiko-s16"]]))
    assert not (tmp_path / "ran").exists()


def test_verify_notices_a_record_that_departs_from_the_published_configuration(hub, small):
    published.save(hub / KAIKO / "model.safetensors", small)
    for heads, status in ((6, 0), (12, 2)):
        config = {"architecture": "vit_small_patch16_224", "model_args": {"num_heads": heads}}
        (hub / KAIKO / "config.json").write_text(json.dumps(config))
        shutil.rmtree(hub / "cache", ignore_errors=True)
        done = cli("encoders", "verify", "kaiko-s16")
        assert done.exit_code == status and "the published configuration" in done.stdout


@pytest.mark.parametrize("name", ["dinov2-small", "resnet18"])
def test_verify_passes_on_real_weights(name):
    assert coverslip.verify_encoder(name).passed


def test_verify_compares_with_a_reference_vector(patch, tmp_path):
    steps = [transforms.Resize(224, Image.BICUBIC), transforms.ToTensor()]
    pixels = transforms.Compose([*steps, transforms.Normalize(*IMAGENET.values())])(
        Image.open(patch)
    )
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    right = network(pixels[None]).detach().numpy()
    for vector, passes in ((right, True), (right / np.linalg.norm(right), False)):
        np.save(expected := tmp_path / "expected.npy", vector)
        assert (
            coverslip.verify_encoder("resnet18", sample=patch, expected=expected).passed == passes
        )


def test_gigapath_gives_its_authors_vector(data):
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(*CATALOGUE["gigapath"].weights.hub[0]), str):
        pytest.skip("the gated weights are not here")
    stem = f"{data}/reference-embeddings/prov-gigapath/prov_normal_000_1"
    assert coverslip.verify_encoder("gigapath", sample=f"{stem}.png", expected=f"{stem}.npy").passed


@torch.no_grad()
def test_timm_and_hub_models_equal_their_stock_loaders(patch):
    image, near = Image.open(patch), lambda a, b: (a - b).norm() < 0.065 * b.norm()
    steps = transforms.Resize(224, Image.BICUBIC), transforms.ToTensor()
    pixels = transforms.Compose([*steps, transforms.Normalize(*IMAGENET.values())])(image)[None]
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()(pixels)
    assert near(vector_of(patch, "timm:resnet18.a1_in1k"), theirs[0])

    repository = "google/vit-base-patch16-224"
    pixels = transformers.AutoImageProcessor.from_pretrained(repository)(image, return_tensors="pt")
    theirs = transformers.ViTModel.from_pretrained(repository)(**pixels).last_hidden_state
    assert near(vector_of(patch, f"hf:{repository}"), theirs[0, 0])


def test_a_pathology_model_keeps_its_recipe_under_its_hub_name(tmp_path):
    assert registry.find_encoder("hf:prov-gigapath/prov-gigapath").resize_px == 256
    (tmp_path / "Virchow2").mkdir()
    with pytest.raises(coverslip.CoverslipError, match="--encoder virchow2 --weights"):
        registry.find_encoder(str(tmp_path / "Virchow2"))


def tiny_transformer(folder, kind="Dinov2", **stated):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    config = getattr(transformers, f"{kind}Config")(patch_size=14, **shape)
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    colours = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": 28}
    colours["image_processor_type"] = "ViTImageProcessor"
    (folder / "preprocessor_config.json").write_text(json.dumps(colours))
    (folder / "config.json").write_text(json.dumps(config.to_dict() | stated))
    return folder


@pytest.mark.parametrize(
    ("kind", "stated", "message"),
    [
        ("Dinov2", {"auto_map": {"AutoModel": "own.Model"}}, "runs no downloaded code"),
        ("Dinov2WithRegisters", {"model_type": "dinov2"}, "register_tokens"),
        ("ViTMAE", {}, "different vectors on two tries"),
    ],
)
def test_a_folder_whose_features_would_be_wrong_is_refused(tmp_path, kind, stated, message):
    with pytest.raises(coverslip.CoverslipError, match=message):
        registry.find_encoder(str(tiny_transformer(tmp_path, kind, **stated)))


def test_a_run_on_a_folder_encoder_predicts_after_the_folder_has_moved(cohort, tmp_path):
    folder, run = tiny_transformer(tmp_path / "mine"), tmp_path / "run"
    study = {"target": "tls", "model": "logistic", "folds": 2, "mpp": 2.0}
    coverslip.run(cohort, cohort / "cohort.csv", encoder=folder, out=run, **study)
    assert "licence of folder:mine" in (run / "report.html").read_text()
    assert cli("run", run / "study.toml").exit_code == 0
    before = coverslip.predict(run, cohort, out=tmp_path / "p").predictions
    folder = folder.rename(tmp_path / "moved")
    with pytest.raises(coverslip.CoverslipError, match="--weights"):
        coverslip.predict(run, cohort, out=tmp_path / "p")
    after = coverslip.predict(run, cohort, weights=folder, out=tmp_path / "p").predictions
    assert after.equals(before)
    with pytest.raises(coverslip.CoverslipError, match="not the folder:mine that the run used"):
        coverslip.predict(run, cohort, weights=tiny_transformer(folder), out=tmp_path / "p")


@torch.no_grad()
def test_a_module_is_known_by_its_weights_and_by_what_it_does(patch):
    pixels = transforms.Normalize(*IMAGENET.values())(transforms.ToTensor()(Image.open(patch)))
    squashed = tiny().append(torch.nn.Sigmoid())
    for module in (tiny(), tiny(seed=1), squashed):
        name = coverslip.register_encoder("mine", module, input_px=256, **IMAGENET)
        assert torch.allclose(vector_of(patch, name), module(pixels[None])[0], atol=0.02)
        assert module.training
    assert len(list(Path(patch.parent.parent, "o/features").glob("mine-*"))) == 3
    with pytest.raises(coverslip.CoverslipError, match="not one vector each"):
        coverslip.register_encoder("mine", tiny()[:2], input_px=256, **IMAGENET)


def test_three_encoders_with_two_tilings_decode_each_stored_tile_once(tmp_path, monkeypatch):
    slide = write_tiff(tmp_path / "in/a.tiff", stained(1536, 2048), factors=(1, 4), tile=240)
    for tile_px in (224, 256):
        coverslip.register_encoder(f"e{tile_px}", tiny(), input_px=64, tile_px=tile_px, **IMAGENET)
    reads, read = [], IsolatedSlide.read_chunks
    monkeypatch.setattr(IsolatedSlide, "read_chunks", lambda *a: reads.extend(a[1]) or read(*a))
    result = coverslip.embed(slide, encoder=["resnet18", "e224", "e256"], out=tmp_path / "out")
    finest = [key for key in reads if key[0] == 0]
    assert len(result.folders) == 3 and len(finest) == len(set(finest)) == 7 * 9


def test_the_list_and_the_docs_cover_every_encoder():
    listed = json.loads(cli("encoders", "--json").stdout)
    manual = (Path(__file__).parents[1] / "docs/encoders.md").read_text()
    assert [row["name"] for row in listed] == list(CATALOGUE)
    assert all(f"| `{row['name']}` |" in manual for row in listed)
    line = next(row for row in cli("encoders").stdout.splitlines() if row.startswith("uni "))
    assert "303 M" in line and "CC-BY-NC-ND-4.0" in line


def test_weights_in_a_dataset_repository_are_checked_without_a_traceback(hub):
    with pytest.raises(coverslip.CoverslipError, match="chief-ctranspath"):
        require_access([CATALOGUE["chief-ctranspath"]])
