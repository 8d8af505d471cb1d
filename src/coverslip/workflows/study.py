"""A study's settings, from keywords or a file, and back to a file that repeats it."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w

from coverslip.settings import PATH_SETTINGS, Study, read_study_file

_RECORDED = ("coverslip", "torch", "timm", "scikit-learn", "numpy", "openslide-python")


def load_study(source: str | Path | None, options: dict[str, Any]) -> Study:
    given = {name: value for name, value in options.items() if value is not None}
    if source is not None and Path(source).suffix.lower() == ".toml":
        return Study.parse(read_study_file(Path(source).expanduser()) | given)
    return Study.parse({"source": source, **given})


def versions() -> dict[str, str]:
    return {name: version(name) for name in _RECORDED}


def study_file(study: Study, resolved: dict[str, Any]) -> str:
    """Paths inside the output folder are relative, so that a moved folder still works."""

    def portable(path: Any) -> Any:
        if isinstance(path, list):
            return [portable(item) for item in path]
        return os.path.relpath(path, study.out) if path.is_relative_to(study.out) else str(path)

    values = {k: v for k, v in (study.model_dump() | resolved).items() if v not in (None, [])}
    values |= {name: portable(values[name]) for name in PATH_SETTINGS if name in values}
    return tomli_w.dumps(values | {"versions": versions()})
