"""Each tile encoder against its authors' facts, on random weights in the published layout.

Transformers are cut to two blocks, unless COVERSLIP_TEST_FULL_DEPTH is set.
"""

import os
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import published
import pytest
import torch
from builders import stained
from PIL import Image
from published import SWIGLU, timm_vit, transformer
from torchvision import transforms

from coverslip.encoders.catalogue import CATALOGUE
from coverslip.encoders.networks import empty_network, load_network
from coverslip.encoders.record import Encoder
from coverslip.encoders.tile_encoder import prepare
from coverslip.encoders.weights import look_in
from coverslip.runtime.device import to_device

DEPTH = {} if os.environ.get("COVERSLIP_TEST_FULL_DEPTH") else {"depth": 2}
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
HALF = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
BIOPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
HIBOU = (0.7068, 0.5755, 0.7220), (0.1950, 0.2316, 0.1816)
LUNIT = (0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)
LINEAR, CUBIC = Image.BILINEAR, Image.BICUBIC
ST, BIN = "/model.safetensors", "/pytorch_model.bin"
KAIKO = "1aurent/vit_{}.kaiko_ai_towards_large_pathology_fms" + ST


class Facts(NamedTuple):
    file: str
    make: object
    parameters: int
    width: int
    tile: tuple
    resize: tuple
    colours: tuple = IMAGENET
    crop: int | None = None
    not_built: int = 0
    """Published rows that we lack: the mask token, and positions that are resampled or unused."""


dinov2 = partial(transformer, "Dinov2", patch_size=14, image_size=518)
hibou = partial(
    transformer, "Dinov2WithRegisters", patch_size=14, image_size=224, use_swiglu_ffn=True
)
virchow = partial(
    timm_vit, "vit_huge_patch14_224", init_values=1e-5, mlp_ratio=5.3375, global_pool="", **SWIGLU
)
optimus = timm_vit("vit_giant_patch14_reg4_dinov2", img_size=224, init_values=1e-5)
uni2 = {"depth": 24, "num_heads": 24, "embed_dim": 1536, "mlp_ratio": 2.66667 * 2, "reg_tokens": 8}
uni2 |= {"init_values": 1e-5, "no_embed_class": True, "dynamic_img_size": True, **SWIGLU}

# fmt: off
FACTS = {
    "resnet18": Facts("timm/resnet18.a1_in1k" + ST, partial(published.resnet, name="resnet18"),
        11_176_512, 512, (256, 0.5), (224, CUBIC)),
    "resnet50": Facts("timm/resnet50.a1_in1k" + ST, published.resnet,
        23_508_032, 2048, (256, 0.5), (224, CUBIC)),
    "resnet50-clam": Facts("timm/resnet50.tv_in1k" + ST, partial(published.resnet, stage=3),
        8_543_296, 1024, (256, 0.5), (224, LINEAR)),
    "retccl": Facts("best_ckpt.pth", partial(published.resnet, classes=0),
        23_508_032, 2048, (256, 1.0), (256, LINEAR)),
    "dinov2-small": Facts("facebook/dinov2-small" + ST, dinov2(384, 12, 6),
        22_056_576, 384, (256, 0.5), (224, CUBIC), not_built=384 * 1114),
    "dinov2-base": Facts("facebook/dinov2-base" + ST, dinov2(768, 12, 12),
        86_580_480, 768, (256, 0.5), (224, CUBIC), not_built=768 * 1114),
    "dinov2-large": Facts("facebook/dinov2-large" + ST, dinov2(1024, 24, 16),
        304_368_640, 1024, (256, 0.5), (224, CUBIC), not_built=1024 * 1114),
    "ctranspath": Facts("ctranspath.pth", published.ctranspath,
        27_520_038, 768, (256, 1.0), (224, LINEAR)),
    "chief-ctranspath": Facts(
        "datasets/MahmoodLab/hest-bench/fm_v1/ctranspath/CHIEF_CTransPath.pth",
        published.ctranspath, 27_520_038, 768, (256, 1.0), (224, LINEAR)),
    "phikon": Facts("owkin/phikon" + ST, transformer("ViT", 768, 12, 12),
        85_798_656, 768, (224, 0.5), (224, LINEAR)),
    "phikon-v2": Facts("owkin/phikon-v2" + ST, dinov2(1024, 24, 16, patch_size=16, image_size=224),
        303_351_808, 1024, (224, 0.5), (224, LINEAR), not_built=1024),
    "plip": Facts("vinid/plip" + BIN, published.plip,
        87_849_216, 512, (224, 0.5), (224, CUBIC), CLIP),
    "uni": Facts("MahmoodLab/UNI" + BIN,
        timm_vit("vit_large_patch16_224", init_values=1e-5, dynamic_img_size=True),
        303_350_784, 1024, (256, 0.5), (224, LINEAR)),
    "uni2-h": Facts("MahmoodLab/UNI2-h" + BIN, timm_vit("vit_giant_patch14_224", **uni2),
        681_394_176, 1536, (256, 0.5), (224, LINEAR)),
    "conch": Facts("MahmoodLab/CONCH" + BIN, published.conch,
        87_567_104, 512, (512, 0.5), (448, CUBIC), CLIP),
    "conch-v1.5": Facts("MahmoodLab/conchv1_5/pytorch_model_vision.bin", published.conch_15,
        306_109_184, 768, (512, 0.5), (448, LINEAR), not_built=1024 * (197 - 785)),
    "virchow": Facts("paige-ai/Virchow" + BIN, virchow(1),
        631_229_184, 2560, (224, 0.5), (224, CUBIC)),
    "virchow2": Facts("paige-ai/Virchow2" + ST, virchow(5, reg_tokens=4),
        631_239_424, 2560, (224, 0.5), (224, CUBIC)),
    "gigapath": Facts("prov-gigapath/prov-gigapath" + BIN,
        timm_vit("vit_giant_patch14_dinov2", img_size=224, patch_size=16),
        1_134_953_984, 1536, (256, 0.5), (256, CUBIC), crop=224),
    "h-optimus-0": Facts("bioptimus/H-optimus-0" + BIN, optimus,
        1_134_774_272, 1536, (224, 0.5), (224, CUBIC), BIOPTIMUS),
    "h-optimus-1": Facts("bioptimus/H-optimus-1" + ST, optimus,
        1_134_774_272, 1536, (224, 0.5), (224, CUBIC), BIOPTIMUS),
    "h0-mini": Facts("bioptimus/H0-mini" + BIN,
        timm_vit("vit_base_patch14_reg4_dinov2", img_size=224, mlp_ratio=5.33334, **SWIGLU),
        85_739_520, 768, (224, 0.5), (224, CUBIC), BIOPTIMUS),
    "hibou-b": Facts("histai/hibou-b" + ST, hibou(768, 12, 12),
        85_741_056, 768, (224, 0.5), (224, CUBIC), HIBOU, not_built=768 * 2),
    "hibou-l": Facts("histai/hibou-L" + ST, hibou(1024, 24, 16),
        303_659_264, 1024, (224, 0.5), (224, CUBIC), HIBOU, not_built=1024 * 2),
    "kaiko-s16": Facts(KAIKO.format("small_patch16_224"), timm_vit("vit_small_patch16_224"),
        21_665_664, 384, (256, 0.5), (224, LINEAR), HALF),
    "kaiko-s8": Facts("vits8.pth", timm_vit("vit_small_patch8_224"),
        21_670_272, 384, (256, 0.5), (224, LINEAR), HALF),
    "kaiko-b16": Facts("vitb16.pth", timm_vit("vit_base_patch16_224"),
        85_798_656, 768, (256, 0.5), (224, LINEAR), HALF),
    "kaiko-b8": Facts(KAIKO.format("base_patch8_224"), timm_vit("vit_base_patch8_224"),
        85_807_872, 768, (256, 0.5), (224, LINEAR), HALF),
    "kaiko-l14": Facts(KAIKO.format("large_patch14_reg4_dinov2"),
        timm_vit("vit_large_patch14_reg4_dinov2", dynamic_img_size=True),
        304_370_688, 1024, (256, 0.5), (224, LINEAR), HALF, not_built=1024 * 1113),
    "midnight": Facts("kaiko-ai/midnight" + ST, dinov2(1536, 40, 24, 1, use_swiglu_ffn=True),
        1_136_480_768, 3072, (224, 0.5), (224, LINEAR), HALF, not_built=1536 * 1114),
    "lunit-s16": Facts("dino_vit_small_patch16_ep200.torch", timm_vit("vit_small_patch16_224"),
        21_665_664, 384, (224, 0.5), (224, CUBIC), LUNIT),
    "lunit-s8": Facts("1aurent/vit_small_patch8_224.lunit_dino" + ST,
        timm_vit("vit_small_patch8_224"), 21_670_272, 384, (224, 0.5), (224, CUBIC), LUNIT),
    "musk": Facts("xiangjx/musk" + ST, published.musk,
        303_938_560, 2048, (384, 0.5), (384, CUBIC), HALF, not_built=1024 * 2),
}
# fmt: on
TILE_ENCODERS = [name for name, record in CATALOGUE.items() if isinstance(record, Encoder)]


@pytest.mark.parametrize("name", TILE_ENCODERS)
def test_a_record_builds_at_the_published_size(name):
    record, facts = CATALOGUE[name], FACTS[name]
    built = sum(parameter.numel() for parameter in empty_network(record).parameters())
    assert built + facts.not_built == facts.parameters == record.parameters
    assert (record.width, record.tile_px, record.mpp) == (facts.width, *facts.tile)


@pytest.mark.parametrize("name", TILE_ENCODERS)
@torch.no_grad()
def test_a_published_checkpoint_gives_the_authors_vector(hub, name):
    record, facts = CATALOGUE[name], FACTS[name]
    state, theirs = facts.make(DEPTH)
    published.save(hub / facts.file, state)
    shallower = DEPTH if record.architecture.startswith(("vit", "beit")) else {}
    record = replace(record, weights=replace(record.weights, sha256=None))
    record = replace(record, options={**record.options, **shallower})
    (record,) = look_in(None if "/" in facts.file else hub, [record])

    tile = stained(facts.tile[0], facts.tile[0])
    steps = [transforms.Resize(*facts.resize), transforms.CenterCrop(facts.crop or facts.resize[0])]
    steps += [transforms.ToTensor(), transforms.Normalize(*facts.colours)]
    image = transforms.Compose(steps)(Image.fromarray(tile))[None]
    prepared = prepare(to_device(tile[None], torch.device("cpu")), record)
    grey_levels = (prepared - image).abs()[0] * 255 * torch.tensor(facts.colours[1])[:, None, None]
    assert grey_levels.max() < 2.1 and grey_levels.mean() < 0.02

    ours, expected = load_network(record)(prepared), theirs(image)
    assert ours.shape == (1, facts.width)
    assert (ours - expected).norm() < 1e-3 * expected.norm()
