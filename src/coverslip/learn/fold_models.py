"""The models of a run's folds, by which its own patients can be predicted fairly later."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from coverslip.errors import CoverslipError
from coverslip.learn.predictor import Predictor
from coverslip.learn.validation import Applied
from coverslip.store.folder import OutputFolder

_FILE = "folds.safetensors"


def save_folds(folds: list[tuple[Applied, list[str]]], out: OutputFolder) -> None:
    """Each with the marks of the patients and files that it held out."""
    tensors = {
        f"{place}/{name}": np.ascontiguousarray(values)
        for place, (one, _) in enumerate(folds)
        for name, values in one.predictor.tensors.items()
    }
    facts = json.dumps([{"priors": one.predictor.card.priors, "held": held} for one, held in folds])
    name = f"models/{folds[0][0].predictor.card.folder}/{_FILE}"
    out.write(name, safetensors.numpy.save(tensors, {"folds": facts}))


def load_folds(run: Path, final: Predictor) -> dict[str, Predictor]:
    """By the mark of each patient and file that was held out. Empty if the run saved none."""
    path = run / "models" / final.card.folder / _FILE
    found: dict = {}
    if not path.is_file():
        return {}
    try:
        with safetensors.safe_open(path, "numpy") as file:
            for place, facts in enumerate(json.loads(file.metadata()["folds"])):
                own = (key for key in file.keys() if key.startswith(f"{place}/"))  # noqa: SIM118
                tensors = {key.partition("/")[2]: file.get_tensor(key) for key in own}
                predictor = Predictor(replace(final.card, priors=facts["priors"]), tensors)
                found |= dict.fromkeys(facts["held"], predictor)
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise CoverslipError(f"{path}: is damaged ({error}). Repeat the run.") from None
    return found
