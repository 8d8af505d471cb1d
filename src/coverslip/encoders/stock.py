"""timm's and transformers' own loaders, on a folder in the hub's layout, made strict."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from coverslip.encoders.layouts import read_checkpoint
from coverslip.errors import CoverslipError, some

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise CoverslipError(
            f"{path}: missing or not JSON ({type(error).__name__}). A model's folder holds what "
            "timm or transformers saved. For one of `coverslip encoders`, pass it as --weights."
        ) from None


def load_timm(weights: Path, config: dict[str, Any], **keywords: Any) -> Any:
    """With its classifier, if it has one, so that every tensor must find its place."""
    import timm

    try:
        classes = config.get("num_classes", config.get("pretrained_cfg", {}).get("num_classes", 0))
        keywords = {"num_classes": classes} | config.get("model_args", {}) | keywords
        # Only the architecture's own facts: a download's may name other files or hosts.
        overlay = {"state_dict": read_checkpoint(weights), "num_classes": keywords["num_classes"]}
        name = config["architecture"]
        if not timm.is_model(name) or ":" in name or "checkpoint_path" in keywords:
            raise RuntimeError(f"timm has no model {name}")
        return timm.create_model(name, True, pretrained_cfg_overlay=overlay, **keywords).eval()
    except (RuntimeError, TypeError, AssertionError) as error:
        raise CoverslipError(
            f"{weights}: does not fit its configuration ({str(error)[:200]}). If it is one of "
            "`coverslip encoders`, name that, and pass this folder as --weights."
        ) from None


def read_preprocessing(folder: Path) -> dict[str, Any]:
    """With the defaults of its processor, which the file often leaves out."""
    from transformers import AutoImageProcessor

    try:
        return AutoImageProcessor.from_pretrained(folder, trust_remote_code=False).to_dict()
    except Exception as error:  # each library under it has types of its own
        raise CoverslipError(
            f"{folder}: has no usable {PREPROCESSOR} ({str(error)[:100]}). Save the model's image "
            "processor there too, or pass the model to `coverslip.register_encoder`."
        ) from None


class ImageVectors(nn.Module):
    """A transformers model's class token where it has one, else its pooled output."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.has_class_token = any("cls_token" in name for name, _ in model.named_parameters())

    def forward(self, images: Tensor) -> Tensor:
        if hasattr(self.model, "get_image_features"):
            return self.model.get_image_features(pixel_values=images).pooler_output
        output = self.model(pixel_values=images)
        pooled = getattr(output, "pooler_output", None)
        if pooled is not None:
            return pooled.flatten(1)
        tokens = output.last_hidden_state
        if tokens.ndim == 4:
            return tokens.mean(dim=(2, 3))
        return tokens[:, 0] if self.has_class_token else tokens.mean(dim=1)


def load_transformers(folder: Path, model_type: str | None = None) -> ImageVectors:
    import transformers

    stated = read_json(folder / CONFIG)
    model_type = model_type or ("auto_map" not in stated and stated.get("model_type")) or ""
    if model_type not in transformers.CONFIG_MAPPING:
        raise CoverslipError(
            f"{folder}: needs its authors' own code, and Coverslip runs no downloaded code. "
            "Load it yourself, and pass it to `coverslip.register_encoder`."
        )
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    dropped = ("model_type", "auto_map", "attn_implementation", "_attn_implementation")
    values = {name: value for name, value in stated.items() if name not in dropped}
    try:
        config = transformers.CONFIG_MAPPING[model_type](**values)
        kind: Any = transformers.MODEL_MAPPING[type(config)]
        model, outcome = kind.from_pretrained(
            folder, config=config, output_loading_info=True, dtype="float32"
        )
    except Exception as error:  # each library under it has types of its own
        raise CoverslipError(
            f"{folder}: transformers cannot load it ({str(error)[:200]}). Download it again."
        ) from None
    if hasattr(getattr(model, "pooler", None), "dense"):
        model.pooler = None  # a layer on the class token, which many checkpoints lack
    parts = {name for name, _ in model.named_children()}
    # What lies outside the model's own parts is a classifier or another head.
    faults = [
        key
        for key in sorted({*outcome["missing_keys"], *outcome["unexpected_keys"]})
        if key.removeprefix(f"{model.base_model_prefix}.").partition(".")[0] in parts
    ]
    if faults:
        raise CoverslipError(
            f"{folder}: its tensors are not those of a {model_type} ({some(faults, 3)}), so its "
            "features would be wrong. Load it yourself, for `coverslip.register_encoder`."
        )
    return ImageVectors(model).eval()
