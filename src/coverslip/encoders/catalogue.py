"""The encoders, one record each. docs/encoders.md says what has run with real weights."""

from dataclasses import replace
from typing import Any

from coverslip.encoders.record import BIN, SAFETENSORS, AnyEncoder, Encoder, SlideEncoder, Weights

_IMAGENET: dict[str, Any] = {"mean_rgb": (0.485, 0.456, 0.406), "std_rgb": (0.229, 0.224, 0.225)}
_HALF: dict[str, Any] = {"mean_rgb": (0.5, 0.5, 0.5), "std_rgb": (0.5, 0.5, 0.5)}
_CLIP: dict[str, Any] = {
    "mean_rgb": (0.48145466, 0.4578275, 0.40821073),
    "std_rgb": (0.26862954, 0.26130258, 0.27577711),
}
_APACHE: dict[str, Any] = {"licence": "Apache-2.0", "commercial_use": True}
_NC_ND: dict[str, Any] = {"licence": "CC-BY-NC-ND-4.0", "commercial_use": False}
_ACADEMIC: dict[str, Any] = {"licence": "GPL-3.0, academic use", "commercial_use": False}
_VIT: dict[str, Any] = {"mpp": 0.5, "float32_modules": ("patch_embed",)}
_MASK_TOKEN = (r"^embeddings\.mask_token$",)


def _hub(repository: str, *files: str, **facts: Any) -> Weights:
    return Weights(hub=tuple((repository, file) for file in files or [SAFETENSORS]), **facts)


def _gated(repository: str, *files: str) -> Weights:
    return _hub(repository, *files, gated=True)


def _kaiko(architecture: str, file: str) -> Weights:
    return _hub(
        f"1aurent/{architecture}.kaiko_ai_towards_large_pathology_fms",
        page="https://github.com/kaiko-ai/towards_large_pathology_fms/releases",
        page_file=file,
    )


def _lunit(patch: int) -> Weights:
    return _hub(
        f"1aurent/vit_small_patch{patch}_224.lunit_dino",
        page="https://github.com/lunit-io/benchmark-ssl-pathology/releases",
        page_file=f"dino_vit_small_patch{patch}_ep200.torch",
    )


_RESNET18 = Encoder(
    name="resnet18",
    about="ImageNet ResNet-18; the fastest",
    **_APACHE,
    parameters=11_176_512,
    gflop=3.6,
    width=512,
    weights=_hub(
        "timm/resnet18.a1_in1k",
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    layout="timm",
    unused_keys=(r"^fc\.",),
    architecture="resnet18",
    pooling="stock",
    tile_px=256,
    mpp=0.5,
    input_px=224,
    interpolation="bicubic",
    **_IMAGENET,
    float32_modules=("conv1", "layer1"),
)
_RESNET50 = replace(
    _RESNET18,
    name="resnet50",
    about="ImageNet ResNet-50; the usual baseline",
    parameters=23_508_032,
    gflop=8.2,
    width=2048,
    weights=_hub(
        "timm/resnet50.a1_in1k",
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        sha256="773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
    architecture="resnet50",
)
_RESNET50_CLAM = replace(
    _RESNET50,
    name="resnet50-clam",
    about="ImageNet ResNet-50 cut after its third stage, as in CLAM",
    licence="BSD-3-Clause",
    parameters=8_543_296,
    gflop=6.6,
    width=1024,
    weights=_hub(
        "timm/resnet50.tv_in1k",
        revision="78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
        sha256="5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    ),
    unused_keys=(r"^fc\.", r"^layer4\."),
    pooling="stage-3",
    interpolation="bilinear",
)
_RETCCL = replace(
    _RESNET50,
    name="retccl",
    about="RetCCL, ResNet-50",
    **_ACADEMIC,
    gflop=10.7,
    weights=Weights(page="https://github.com/Xiyue-Wang/RetCCL", page_file="best_ckpt.pth"),
    mpp=1.0,
    input_px=256,
    interpolation="bilinear",
)

_DINOV2_SMALL = Encoder(
    name="dinov2-small",
    about="self-supervised ViT-S/14; strong on H&E patches for its size",
    **_APACHE,
    parameters=22_056_576,
    gflop=11.5,
    width=384,
    weights=_hub(
        "facebook/dinov2-small",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    layout="transformers-dinov2",
    unused_keys=_MASK_TOKEN,
    architecture="vit_small_patch14_dinov2",
    options={"img_size": 224},
    pooling="stock",
    published_grid=37,
    tile_px=256,
    input_px=224,
    interpolation="bicubic",
    **_IMAGENET,
    **_VIT,
)
_DINOV2_BASE = replace(
    _DINOV2_SMALL,
    name="dinov2-base",
    about="self-supervised ViT-B/14",
    parameters=86_580_480,
    gflop=43.4,
    width=768,
    weights=_hub(
        "facebook/dinov2-base",
        revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        sha256="d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    ),
    architecture="vit_base_patch14_dinov2",
)
_DINOV2_LARGE = replace(
    _DINOV2_SMALL,
    name="dinov2-large",
    about="self-supervised ViT-L/14",
    parameters=304_368_640,
    gflop=157,
    width=1024,
    weights=_hub(
        "facebook/dinov2-large",
        revision="47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
        sha256="399fba97a95f22c36834418bc69373364a99af3a1153da1c0fb31db567c92e23",
    ),
    architecture="vit_large_patch14_dinov2",
)

_CTRANSPATH = Encoder(
    name="ctranspath",
    about="CTransPath, Swin-T",
    **_ACADEMIC,
    parameters=27_520_038,
    gflop=9.0,
    width=768,
    weights=Weights(
        page="https://github.com/Xiyue-Wang/TransPath",
        page_file="ctranspath.pth",
        sha256="7c998680060c8743551a412583fac689db43cec07053b72dfec6dcd810113539",
    ),
    layout="ctranspath",
    unused_keys=("attn_mask$", "relative_position_index$"),
    architecture="swin_tiny_patch4_window7_224",
    options={"conv_stem": True},
    pooling="stock",
    tile_px=256,
    mpp=1.0,
    input_px=224,
    interpolation="bilinear",
    **_IMAGENET,
    float32_modules=("patch_embed",),
)
_CHIEF = replace(
    _CTRANSPATH,
    name="chief-ctranspath",
    about="CHIEF's CTransPath, Swin-T",
    licence="AGPL-3.0, academic use",
    weights=_hub(
        "datasets/MahmoodLab/hest-bench",
        "fm_v1/ctranspath/CHIEF_CTransPath.pth",
        page="https://github.com/hms-dbmi/CHIEF",
        sha256="1646f23001214f74cf432ef0e80b808ee6605143802ae6ed53a87564ddc4924a",
    ),
)

_PHIKON = Encoder(
    name="phikon",
    about="Owkin, ViT-B/16",
    licence="Owkin non-commercial",
    commercial_use=False,
    parameters=85_798_656,
    gflop=32.9,
    width=768,
    weights=_hub("owkin/phikon"),
    layout="transformers-vit",
    unused_keys=(r"^pooler\.",),
    architecture="vit_base_patch16_224",
    options={"norm_eps": 1e-12},
    pooling="stock",
    tile_px=224,
    input_px=224,
    interpolation="bilinear",
    **_IMAGENET,
    **_VIT,
)
_PHIKON_V2 = replace(
    _PHIKON,
    name="phikon-v2",
    about="Owkin, ViT-L/16",
    parameters=303_351_808,
    gflop=119,
    width=1024,
    weights=_hub("owkin/phikon-v2"),
    layout="transformers-dinov2",
    unused_keys=_MASK_TOKEN,
    architecture="vit_large_patch16_224",
    options={"init_values": 1e-5},
)
_PLIP = Encoder(
    name="plip",
    about="PLIP's image tower, ViT-B/32",
    licence="none stated",
    commercial_use=None,
    parameters=87_849_216,
    gflop=8.3,
    width=512,
    weights=_hub("vinid/plip", BIN),
    layout="transformers-clip",
    unused_keys=("^text_", "^logit_scale$", "position_ids$"),
    architecture="vit_base_patch32_clip_quickgelu_224",
    pooling="projected",
    tile_px=224,
    input_px=224,
    interpolation="bicubic",
    **_CLIP,
    **_VIT,
)

_UNI = Encoder(
    name="uni",
    about="Mahmood Lab, ViT-L/16",
    **_NC_ND,
    parameters=303_350_784,
    gflop=119,
    width=1024,
    weights=_gated("MahmoodLab/UNI", BIN),
    layout="timm",
    architecture="vit_large_patch16_224",
    options={"init_values": 1e-5},
    pooling="stock",
    tile_px=256,
    input_px=224,
    interpolation="bilinear",
    **_IMAGENET,
    **_VIT,
)
_UNI2 = replace(
    _UNI,
    name="uni2-h",
    about="Mahmood Lab, ViT-H/14",
    parameters=681_394_176,
    gflop=359,
    width=1536,
    weights=_gated("MahmoodLab/UNI2-h", BIN),
    architecture="vit_giant_patch14_224",
    options={
        "depth": 24,
        "num_heads": 24,
        "embed_dim": 1536,
        "mlp_ratio": 5.33334,
        "init_values": 1e-5,
        "no_embed_class": True,
        "reg_tokens": 8,
        "swiglu": True,
    },
)
_CONCH = Encoder(
    name="conch",
    about="CONCH's image tower before its projection, ViT-B/16",
    **_NC_ND,
    parameters=87_567_104,
    gflop=158,
    width=512,
    weights=_gated("MahmoodLab/CONCH", BIN),
    layout="conch",
    unused_keys=(r"^(?!visual\.)", r"^visual\.(attn_pool_caption|ln_caption|proj_contrast)"),
    architecture="vit_base_patch16_224",
    options={"img_size": 448},
    pooling="conch",
    tile_px=512,
    input_px=448,
    interpolation="bicubic",
    **_CLIP,
    **_VIT,
)
_CONCH_V15 = replace(
    _CONCH,
    name="conch-v1.5",
    about="CONCH v1.5, ViT-L/16",
    parameters=306_109_184,
    gflop=538,
    width=768,
    weights=Weights(
        hub=(
            ("MahmoodLab/conchv1_5", "pytorch_model_vision.bin"),
            ("MahmoodLab/TITAN", "conch_v1_5_pytorch_model.bin"),
        ),
        gated=True,
    ),
    layout="conch-1.5",
    unused_keys=(),
    architecture="vit_large_patch16_224",
    options={"img_size": 448, "init_values": 1e-6},
    pooling="conch-1.5",
    published_grid=14,
    interpolation="bilinear",
    **_IMAGENET,
)

_VIRCHOW = Encoder(
    name="virchow",
    about="Paige, ViT-H/14",
    **_APACHE,
    parameters=631_229_184,
    gflop=335,
    width=2560,
    weights=_gated("paige-ai/Virchow", SAFETENSORS, BIN),
    layout="timm",
    architecture="vit_huge_patch14_224",
    options={"init_values": 1e-5, "mlp_ratio": 5.3375, "swiglu": True},
    pooling="class+mean",
    tile_px=224,
    input_px=224,
    interpolation="bicubic",
    **_IMAGENET,
    **_VIT,
)
_VIRCHOW2 = replace(
    _VIRCHOW,
    name="virchow2",
    **_NC_ND,
    parameters=631_239_424,
    gflop=340,
    weights=_gated("paige-ai/Virchow2", SAFETENSORS, BIN),
    options={**_VIRCHOW.options, "reg_tokens": 4},
)
_GIGAPATH = Encoder(
    name="gigapath",
    about="Prov-GigaPath's tile encoder, ViT-g/16",
    licence="Apache-2.0, research use",
    commercial_use=False,
    parameters=1_134_953_984,
    gflop=448,
    width=1536,
    weights=_gated("prov-gigapath/prov-gigapath", BIN),
    layout="timm",
    architecture="vit_giant_patch14_dinov2",
    options={"img_size": 224, "patch_size": 16},
    pooling="stock",
    tile_px=256,
    resize_px=256,
    input_px=224,
    interpolation="bicubic",
    **_IMAGENET,
    **_VIT,
)

_H_OPTIMUS_0 = Encoder(
    name="h-optimus-0",
    about="Bioptimus, ViT-g/14",
    **_APACHE,
    parameters=1_134_774_272,
    gflop=597,
    width=1536,
    weights=_gated("bioptimus/H-optimus-0", BIN),
    layout="timm",
    architecture="vit_giant_patch14_reg4_dinov2",
    options={"img_size": 224},
    pooling="stock",
    tile_px=224,
    input_px=224,
    interpolation="bicubic",
    mean_rgb=(0.707223, 0.578729, 0.703617),
    std_rgb=(0.211883, 0.230117, 0.177517),
    **_VIT,
)
_H_OPTIMUS_1 = replace(
    _H_OPTIMUS_0,
    name="h-optimus-1",
    **_NC_ND,
    weights=_gated("bioptimus/H-optimus-1", SAFETENSORS, BIN),
)
_H0_MINI = replace(
    _H_OPTIMUS_1,
    name="h0-mini",
    about="Bioptimus and Owkin, ViT-B/14",
    parameters=85_739_520,
    gflop=44.1,
    width=768,
    weights=_gated("bioptimus/H0-mini", SAFETENSORS, BIN),
    architecture="vit_base_patch14_reg4_dinov2",
    options={"img_size": 224, "mlp_ratio": 5.33334, "swiglu": True},
)
_HIBOU_B = replace(
    _H0_MINI,
    name="hibou-b",
    about="HistAI, ViT-B/14",
    **_APACHE,
    parameters=85_741_056,
    weights=_gated("histai/hibou-b"),
    layout="transformers-dinov2",
    unused_keys=_MASK_TOKEN,
    mean_rgb=(0.7068, 0.5755, 0.7220),
    std_rgb=(0.1950, 0.2316, 0.1816),
)
_HIBOU_L = replace(
    _HIBOU_B,
    name="hibou-l",
    about="HistAI, ViT-L/14",
    parameters=303_659_264,
    gflop=160,
    width=1024,
    weights=_gated("histai/hibou-L"),
    architecture="vit_large_patch14_reg4_dinov2",
    options={**_HIBOU_B.options, "mlp_ratio": 5472 / 1024},
)

_KAIKO_S16 = Encoder(
    name="kaiko-s16",
    about="Kaiko, ViT-S/16",
    licence="Kaiko non-commercial",
    commercial_use=False,
    parameters=21_665_664,
    gflop=8.6,
    width=384,
    weights=_kaiko("vit_small_patch16_224", "vits16.pth"),
    layout="timm",
    architecture="vit_small_patch16_224",
    pooling="stock",
    tile_px=256,
    input_px=224,
    interpolation="bilinear",
    **_HALF,
    **_VIT,
)
_KAIKO_S8 = replace(
    _KAIKO_S16,
    name="kaiko-s8",
    about="Kaiko, ViT-S/8",
    parameters=21_670_272,
    gflop=41.8,
    weights=_kaiko("vit_small_patch8_224", "vits8.pth"),
    architecture="vit_small_patch8_224",
)
_KAIKO_B16 = replace(
    _KAIKO_S16,
    name="kaiko-b16",
    about="Kaiko, ViT-B/16",
    parameters=85_798_656,
    gflop=32.9,
    width=768,
    weights=_kaiko("vit_base_patch16_224", "vitb16.pth"),
    architecture="vit_base_patch16_224",
)
_KAIKO_B8 = replace(
    _KAIKO_B16,
    name="kaiko-b8",
    about="Kaiko, ViT-B/8",
    parameters=85_807_872,
    gflop=146,
    weights=_kaiko("vit_base_patch8_224", "vitb8.pth"),
    architecture="vit_base_patch8_224",
)
_KAIKO_L14 = replace(
    _KAIKO_S16,
    name="kaiko-l14",
    about="Kaiko, ViT-L/14",
    parameters=304_370_688,
    gflop=159,
    width=1024,
    weights=_kaiko("vit_large_patch14_reg4_dinov2", "vitl14.pth"),
    architecture="vit_large_patch14_reg4_dinov2",
    options={"img_size": 224},
    published_grid=37,
)
_MIDNIGHT = replace(
    _DINOV2_SMALL,
    name="midnight",
    about="Kaiko's Midnight-12k, ViT-g/14",
    licence="MIT",
    parameters=1_136_480_768,
    gflop=599,
    width=3072,
    weights=_hub("kaiko-ai/midnight"),
    architecture="vit_giant_patch14_dinov2",
    pooling="class+mean",
    tile_px=224,
    interpolation="bilinear",
    **_HALF,
)

_LUNIT_S16 = replace(
    _KAIKO_S16,
    name="lunit-s16",
    about="Lunit DINO, ViT-S/16",
    licence="Lunit non-commercial",
    weights=_lunit(16),
    tile_px=224,
    interpolation="bicubic",
    mean_rgb=(0.70322989, 0.53606487, 0.66096631),
    std_rgb=(0.21716536, 0.26081574, 0.20723464),
)
_LUNIT_S8 = replace(
    _LUNIT_S16,
    name="lunit-s8",
    about="Lunit DINO, ViT-S/8",
    parameters=21_670_272,
    gflop=41.8,
    weights=_lunit(8),
    architecture="vit_small_patch8_224",
)
_MUSK = Encoder(
    name="musk",
    about="MUSK's image tower at two scales, BEiT-3 large",
    **_NC_ND,
    parameters=303_938_560,
    gflop=1849,
    width=2048,
    weights=_gated("xiangjx/musk"),
    layout="musk",
    unused_keys=(r"\.B\.", "text_embed", "mask_token", "^logit_scale$", "^(vision|language)_head"),
    architecture="beit3_large_patch16_224",
    options={"img_size": 384, "global_pool": "token"},
    pooling="two-scale",
    tile_px=384,
    mpp=0.5,
    input_px=384,
    interpolation="bicubic",
    **_HALF,
    float32_modules=("trunk.patch_embed",),
)

_TITAN = SlideEncoder(
    name="titan",
    about="TITAN: one vector a slide, from conch-v1.5",
    **_NC_ND,
    parameters=48_539_904,
    gflop=0.3,
    width=768,
    weights=_gated("MahmoodLab/TITAN"),
    layout="titan",
    unused_keys=(r"^(?!vision_encoder\.)", r"^vision_encoder\.(attn_pool\.|proj$)"),
    tiles=_CONCH_V15,
)
_LONGNET = SlideEncoder(
    name="gigapath-slide",
    about="Prov-GigaPath's LongNet: one vector a slide, from gigapath",
    licence=_GIGAPATH.licence,
    commercial_use=False,
    parameters=86_330_880,
    gflop=0.3,
    width=768,
    weights=_gated("prov-gigapath/prov-gigapath", "slide_encoder.pth"),
    layout="longnet",
    unused_keys=("^pos_embed$",),
    tiles=_GIGAPATH,
)

CATALOGUE: dict[str, AnyEncoder] = {
    record.name: record for record in list(globals().values()) if isinstance(record, AnyEncoder)
}
