"""One encoder and two U-Net decoders, after HoVer-NeXt (Baumann and colleagues, 2024)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coverslip.errors import CoverslipError

OFFSETS, PARTS = 2, 3
"""The instance head: offsets to the centre, then background, interior and boundary."""
_PUBLISHED_WIDTHS, _LIGHT_WIDTHS = (256, 128, 64, 32, 16), (64, 32, 16, 16)
_IMAGENET = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def is_published_form(encoder: str) -> bool:
    return encoder.startswith("convnextv2")


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, normed: bool) -> None:
        super().__init__()
        self.conv1, self.conv2 = (
            nn.Sequential(
                nn.Conv2d(own, width, 3, padding=1),
                *[nn.BatchNorm2d(width)] * normed,
                nn.ReLU(inplace=True),
            )
            for own in (inputs, width)
        )

    def forward(self, x: Tensor, skip: Tensor | None) -> Tensor:
        x = F.interpolate(x, scale_factor=2.0, mode="nearest")
        return self.conv2(self.conv1(x if skip is None else torch.cat([x, skip], dim=1)))


class _Decoder(nn.Module):
    def __init__(self, stages: list[int], widths: tuple[int, ...], normed: bool) -> None:
        super().__init__()
        skips = [*stages[-2::-1], *[0] * len(widths)]
        shapes = zip((stages[-1], *widths), skips, widths, strict=False)
        self.blocks = nn.ModuleList(
            _Block(own + skip, width, normed) for own, skip, width in shapes
        )

    def forward(self, stages: list[Tensor]) -> Tensor:
        x, skips = stages[-1], iter(stages[-2::-1])
        for block in self.blocks:
            x = block(x, next(skips, None))
        return x


def _encoder(name: str, deepest: int, pretrained: bool) -> Any:
    import timm

    try:
        with torch.device("meta"):
            probe: Any = timm.create_model(name, features_only=True)
        strides = probe.feature_info.reduction()
        wanted = [place for place, stride in enumerate(strides) if stride <= deepest]
        if [strides[place] for place in wanted[-3:]] != [deepest // 4, deepest // 2, deepest]:
            raise RuntimeError("its stages do not halve the image in turn")
    except (RuntimeError, AttributeError) as error:
        raise CoverslipError(
            f"--encoder {name}: is no convolutional timm model ({error}). Try resnet18 or "
            "convnextv2_tiny."
        ) from None
    try:
        return timm.create_model(name, pretrained, features_only=True, out_indices=wanted)
    except Exception as error:  # the hub's errors depend on its HTTP library
        raise CoverslipError(
            f"--encoder {name}: its ImageNet weights cannot be had ({type(error).__name__}). Check "
            "the connection, or pass --from-scratch."
        ) from None


class NucleiNetwork(nn.Module):
    """ConvNeXt-V2 gives the published network. Others get light decoders, for a CPU."""

    def __init__(self, encoder: str, classes: int, pretrained: bool = False) -> None:
        super().__init__()
        published = is_published_form(encoder)
        widths = _PUBLISHED_WIDTHS if published else _LIGHT_WIDTHS
        model = _encoder(encoder, 2 ** len(widths), pretrained)
        stages = model.feature_info.channels()
        self.encoder = nn.ModuleDict({"model": model})
        self.decoders = nn.ModuleList(_Decoder(stages, widths, not published) for _ in range(2))
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Conv2d(widths[-1], own, 1)) for own in (OFFSETS + PARTS, classes + 1)
        )
        self.scaling: Tensor | None
        self.register_buffer("scaling", None if published else _IMAGENET, persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """From RGB of 0 to 1, to the logits of the instance head and of the classes."""
        if self.scaling is not None:
            images = (images - self.scaling[0]) / self.scaling[1]
        stages = self.encoder["model"](images)
        instances, classes = (
            head(decoder(stages)) for decoder, head in zip(self.decoders, self.heads, strict=True)
        )
        return instances, classes


def _turned(images: Tensor, view: int, back: bool = False) -> Tensor:
    """Views 0 to 3 are mirrorings, and 4 to 7 the same with rows and columns swapped."""
    axes = [[], [2, 3], [3], [2]][view % 4]
    images = images.mT if view >= 4 and back else images
    images = images.flip(axes) if axes else images
    return images.mT if view >= 4 and not back else images


class Maps(nn.Module):
    """All that finding nuclei needs of a tile's centre, averaged over fixed views.

    Flattened from (4, side, side): the chances of nucleus and of interior, the likeliest class
    over 255, and its chance among the classes.
    """

    def __init__(self, network: NucleiNetwork, views: int, margin_px: int) -> None:
        super().__init__()
        self.network, self.views, self.margin_px = network, views, margin_px

    def forward(self, images: Tensor) -> Tensor:
        inner, each = slice(self.margin_px, -self.margin_px or None), []
        for view in range(self.views):
            instances, classes = (own.float() for own in self.network(_turned(images, view)))
            chances = instances[:, OFFSETS:].softmax(dim=1)[:, :2], classes.softmax(dim=1)[:, 1:]
            each.append(_turned(torch.cat(chances, dim=1), view, back=True)[..., inner, inner])
        mean = sum(each[1:], each[0]) / self.views
        top, best = mean[:, 2:].max(dim=1)
        share = top / mean[:, 2:].sum(dim=1).clamp(min=1e-9)
        return torch.stack([1 - mean[:, 0], mean[:, 1], best / 255, share], dim=1).flatten(1)
