"""`coverslip init`: a published study's settings, to edit and run."""

from importlib.resources import files
from pathlib import Path

from coverslip.errors import CoverslipError, suggest
from coverslip.store.atomic import write_file


def init(study: str, out: str | Path = "study.toml") -> Path:
    """Write a preset to `out`, a new .toml file or a folder, and return its path."""
    presets = {p.name.removesuffix(".toml"): p for p in (files(__package__) / "presets").iterdir()}
    if study.casefold() not in presets:
        raise CoverslipError(f"There is no preset {study!r}. {suggest(study, sorted(presets))}")
    path = Path(out).expanduser()
    path = path if path.suffix.lower() == ".toml" else path / "study.toml"
    if path.exists():
        raise CoverslipError(f"{path}: exists already. Choose another --out.")
    write_file(path, presets[study.casefold()].read_bytes())
    return path
