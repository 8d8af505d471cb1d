"""HoVer-NeXt's checkpoints, by name or as they were downloaded. None is bundled."""

import hashlib
import io
import json
import logging
import pickle
import shutil
import tomllib
import urllib.request
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coverslip.cells.datasets import LIZARD, PANNUKE
from coverslip.cells.instances import Rules
from coverslip.cells.model import CARD, NucleiCard, NucleiModel
from coverslip.errors import CoverslipError, suggest
from coverslip.store.atomic import atomic
from coverslip.store.cache import cache_folder

log = logging.getLogger("coverslip")

RECORD = "https://zenodo.org/records/10635618/files"
CHECKSUMS = {
    "lizard_convnextv2_large": "50b8e05c30f91356d20690ac60ce3181",
    "lizard_convnextv2_base": "af62e2228397180913447ca6e3b7a0e5",
    "lizard_convnextv2_tiny": "cc7c5e23873cbe296f6d41184fc4fc7bdf3fbbb9eae6647962e5a434917b40cd",
    "pannuke_convnextv2_tiny_1": "fc92a7807e21ad73f18dc7b41c9c13674a53383cb383561e9b2481f74a2578fa",
    "pannuke_convnextv2_tiny_2": "e8db31e58d5f36eaa637e786b4d6ca099848ee3f675c05ec4fe2e24eeec5b36a",
    "pannuke_convnextv2_tiny_3": "1b9804610ad07df0fdb4ba8992b381ea317c7d06070efbcde9c2e8c076e447e3",
}
"""Of the archives: MD5 or SHA-256."""
TERMS = "HoVer-NeXt's weights (Baumann et al., 2024) are under CC BY-NC-SA 4.0: no commercial use."

Place = Path | zipfile.Path


def read_checkpoint(content: bytes, name: object) -> dict[str, Tensor]:
    """The tensors under `model_state_dict`. Beside them, plain NumPy numbers are let through."""
    scalar = np.float64(0).__reduce__()[0]
    numbers: list[Any] = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    numbers += [np.dtype, np.dtypes.Float64DType, np.dtypes.Float32DType]
    try:
        with torch.serialization.safe_globals(numbers):
            stored = torch.load(io.BytesIO(content), "cpu", weights_only=True)["model_state_dict"]
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError):
        raise CoverslipError(
            f"{name}: is damaged, has no model_state_dict, or holds more than tensors and numbers, "
            "which could run code. Download it again."
        ) from None
    return {key.removeprefix("module."): value for key, value in stored.items()}


def _verify(archive: Path, name: str, shown: object) -> None:
    with archive.open("rb") as file:
        digest = hashlib.file_digest(file, "md5" if len(CHECKSUMS[name]) == 32 else "sha256")
    if digest.hexdigest() != CHECKSUMS[name]:
        raise CoverslipError(
            f"{shown}: is not the published {name}. Download it again, or if you trust it, unpack "
            "it and give the folder."
        )


def _download(name: str) -> Path:
    path, url = cache_folder() / f"{name}.zip", f"{RECORD}/{name}.zip"
    if not path.exists():
        log.info("%s Downloading %s.", TERMS, url)
        with atomic(path) as partial:
            try:
                with urllib.request.urlopen(url, timeout=60) as reply, partial.open("wb") as file:
                    shutil.copyfileobj(reply, file)
            except OSError as error:
                raise CoverslipError(
                    f"{url}: cannot be downloaded ({error}). Fetch it elsewhere, and give the file "
                    "as --model."
                ) from None
            _verify(partial, name, url)
    return path


def _card(folder: Place) -> NucleiCard:
    def thresholds(dataset: str) -> list[list[float]]:
        stored = json.loads((folder / f"{dataset}_test_param_dict.json").read_text())
        return [stored["best_fg_f1"], stored["best_seed_f1"]]

    params = tomllib.loads((folder / "params.toml").read_text())
    encoder = params["encoder"].partition(".")[0]
    if params["dataset"] == "pannuke":
        largest = [20000, 20000, 20000, 3000, 10000]
        foreground, marker = thresholds("pannuke")
        return NucleiCard(encoder, PANNUKE, 0.25, Rules(foreground, marker, [10] * 5, largest, 128))
    pairs = zip(thresholds("liz"), thresholds("mit"), strict=True)
    foreground, marker = ([*usual[:-1], mitosis[-1]] for usual, mitosis in pairs)
    rules = Rules(foreground, marker, [30, 30, 20, 20, 30, 30, 15], [5000] * 7, 64)
    return NucleiCard(encoder, LIZARD, 0.5, rules)


def _published(path: Path) -> NucleiModel:
    try:
        top: Place = path if path.is_dir() else zipfile.Path(path)
        inner = (own for own in (top, *top.iterdir()) if (own / "params.toml").is_file())
        folder = next(inner)
        card, content = _card(folder), (folder / "train" / "best_model").read_bytes()
    except (OSError, ValueError, KeyError, StopIteration, zipfile.BadZipFile) as error:
        raise CoverslipError(
            f"{path}: is neither a model from `cells train` nor a HoVer-NeXt checkpoint, with "
            f"params.toml, train/best_model and its thresholds ({error!r})."
        ) from None
    key, weights = hashlib.sha256(content).hexdigest(), read_checkpoint(content, path)
    return NucleiModel(path.stem, card, key, lambda: weights, TERMS)


def find_model(name: str) -> NucleiModel:
    path, plain = Path(name).expanduser(), name.casefold().replace("-", "_")
    if (path / CARD).exists():
        return NucleiModel.load(path.absolute())
    if not path.exists():
        if plain not in CHECKSUMS:
            raise CoverslipError(
                f"--model {name}: no such folder or model. {suggest(name, CHECKSUMS)}"
            )
        path = _download(plain)
    if path.is_file() and path.stem in CHECKSUMS:
        _verify(path, path.stem, path)
    return _published(path)
