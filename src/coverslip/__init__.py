"""From H&E slides and a clinical table to a validated biomarker."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coverslip.encoders.custom import register_encoder as register_encoder
    from coverslip.encoders.registry import list_encoders as list_encoders
    from coverslip.encoders.verify import verify_encoder as verify_encoder
    from coverslip.encoders.weights import download_encoder as download_encoder
    from coverslip.errors import CoverslipError as CoverslipError
    from coverslip.learn.registry import register_model as register_model
    from coverslip.store.features import read_features as read_features
    from coverslip.stream.tiles import read_tiles as read_tiles
    from coverslip.viewer.server import view as view
    from coverslip.workflows.cells_detect import detect_cells as detect_cells
    from coverslip.workflows.cells_score import score_cells as score_cells
    from coverslip.workflows.cells_train import evaluate_cells as evaluate_cells
    from coverslip.workflows.cells_train import train_cells as train_cells
    from coverslip.workflows.check import check as check
    from coverslip.workflows.demo import demo as demo
    from coverslip.workflows.drift import drift as drift
    from coverslip.workflows.embed import embed as embed
    from coverslip.workflows.export import export as export
    from coverslip.workflows.harden import harden as harden
    from coverslip.workflows.init import init as init
    from coverslip.workflows.outcomes import outcomes as outcomes
    from coverslip.workflows.patches import patches as patches
    from coverslip.workflows.predict import predict as predict
    from coverslip.workflows.robustness import robustness as robustness
    from coverslip.workflows.run import run as run
    from coverslip.workflows.signatures import signatures as signatures

__version__ = "0.4.0"

# Loaded on first use, so that `import coverslip` and `--help` stay quick.
_HOMES = {
    "CoverslipError": "errors",
    "check": "workflows.check",
    "demo": "workflows.demo",
    "download_encoder": "encoders.weights",
    "detect_cells": "workflows.cells_detect",
    "score_cells": "workflows.cells_score",
    "outcomes": "workflows.outcomes",
    "drift": "workflows.drift",
    "harden": "workflows.harden",
    "robustness": "workflows.robustness",
    "embed": "workflows.embed",
    "evaluate_cells": "workflows.cells_train",
    "train_cells": "workflows.cells_train",
    "export": "workflows.export",
    "init": "workflows.init",
    "list_encoders": "encoders.registry",
    "patches": "workflows.patches",
    "predict": "workflows.predict",
    "read_features": "store.features",
    "read_tiles": "stream.tiles",
    "register_encoder": "encoders.custom",
    "register_model": "learn.registry",
    "run": "workflows.run",
    "signatures": "workflows.signatures",
    "verify_encoder": "encoders.verify",
    "view": "viewer.server",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'coverslip' has no attribute {name!r}")
    # Importing makes no garbage, and looking for some takes a seventh of its time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return getattr(import_module(f"coverslip.{_HOMES[name]}"), name)
    finally:
        if collecting:
            gc.enable()


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
