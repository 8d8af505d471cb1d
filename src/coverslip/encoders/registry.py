"""The encoders, one record each."""

from dataclasses import replace
from typing import TYPE_CHECKING

from coverslip.encoders.record import Encoder
from coverslip.errors import CoverslipError, suggest

if TYPE_CHECKING:
    import pandas as pd

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_RESNET18 = Encoder(
    name="resnet18",
    about="ImageNet ResNet-18; the fastest",
    licence="Apache-2.0",
    commercial_use=True,
    parameters=11_176_512,
    gflop=3.6,
    repository="timm/resnet18.a1_in1k",
    revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
    weights_file="model.safetensors",
    weights_sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    layout="timm",
    unused_keys=("fc.",),
    architecture="resnet18",
    width=512,
    tile_px=256,
    mpp=0.5,
    input_px=224,
    interpolation="bicubic",
    mean_rgb=_IMAGENET_MEAN,
    std_rgb=_IMAGENET_STD,
    float32_modules=("conv1", "layer1"),
)

_RECORDS = (
    _RESNET18,
    replace(
        _RESNET18,
        name="resnet50",
        about="ImageNet ResNet-50; the usual baseline",
        parameters=23_508_032,
        gflop=8.2,
        repository="timm/resnet50.a1_in1k",
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        weights_sha256="773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        architecture="resnet50",
        width=2048,
    ),
    Encoder(
        name="dinov2-small",
        about="self-supervised ViT-S/14; the strongest of these on H&E patches",
        licence="Apache-2.0",
        commercial_use=True,
        parameters=21_628_800,
        gflop=11.5,
        repository="facebook/dinov2-small",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        weights_file="model.safetensors",
        weights_sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        layout="transformers-dinov2",
        unused_keys=("embeddings.mask_token",),
        architecture="vit_small_patch14_dinov2",
        options={"img_size": 224},
        width=384,
        tile_px=256,
        mpp=0.5,
        input_px=224,
        interpolation="bicubic",
        mean_rgb=_IMAGENET_MEAN,
        std_rgb=_IMAGENET_STD,
        float32_modules=("patch_embed",),
    ),
)
ENCODERS = {record.name: record for record in _RECORDS}
RECOMMENDED = ("dinov2-small", "resnet50", "resnet18")


def find_encoder(name: str) -> Encoder:
    if name.casefold() not in ENCODERS:
        raise CoverslipError(f"There is no encoder {name!r}. {suggest(name, ENCODERS)}")
    return ENCODERS[name.casefold()]


def find_encoders(names: list[str]) -> list[Encoder]:
    if not names:
        advice = "; ".join(f"{n} ({ENCODERS[n].about}; {ENCODERS[n].licence})" for n in RECOMMENDED)
        raise CoverslipError(
            f"Images need an --encoder, because its licence is your choice. Try {advice}."
        )
    return list({record.name: record for record in map(find_encoder, names)}.values())


def list_encoders() -> "pd.DataFrame":
    """One row an encoder, with its size, tiling and licence."""
    import pandas as pd

    columns = (
        "name",
        "parameters",
        "width",
        "tile_px",
        "mpp",
        "licence",
        "commercial_use",
        "about",
    )
    return pd.DataFrame([{c: getattr(record, c) for c in columns} for record in ENCODERS.values()])
