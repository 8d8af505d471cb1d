"""Settings from a `study.toml`."""

import tomllib
from pathlib import Path
from typing import Any

from coverslip.errors import CoverslipError
from coverslip.settings.options import (
    is_folder_name,
    listed,
)
from coverslip.urls import is_url

PATH_SETTINGS = (
    "source",
    "table",
    "out",
    "store",
    "weights",
    "keep_regions",
    "exclude_regions",
    "stain_target",
    "annotations",
    "expression",
    "genes",
    "run",
)


def study_in(source: Any) -> tuple[Path, dict[str, Any]] | None:
    """A SOURCE that starts with a `study.toml`, and its settings. Further paths replace its own."""
    first, *others = listed(source) or [None]
    if not isinstance(first, str | Path) or Path(first).suffix.lower() != ".toml":
        return None
    return Path(first), _read(Path(first)) | ({"source": others} if others else {})


def _read(path: Path) -> dict[str, Any]:
    """Its relative paths start at its own folder."""
    path = path.expanduser()
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CoverslipError(
            f"{path}: not a readable settings file ({error}). It must be TOML, saved as UTF-8."
        ) from None
    values.pop("versions", None)

    def anchored(value: Any) -> Any:
        if isinstance(value, list):
            return [anchored(item) for item in value]
        local = isinstance(value, str) and not is_url(value)
        return path.parent / Path(value).expanduser() if local else value

    for step in (own for own in values.values() if isinstance(own, dict)):
        local = isinstance(model := step.get("model"), str) and (path.parent / model).exists()
        names = {*PATH_SETTINGS, "regions", *["model"] * local}
        step |= {name: anchored(step[name]) for name in names & step.keys()}
    if "sets" in values:
        values["sets"] = [
            n if str(n).casefold() == "tls" else anchored(n) for n in listed(values["sets"])
        ]
    if "encoder" in values:
        values["encoder"] = [
            anchored(name) if is_folder_name(name) else name for name in listed(values["encoder"])
        ]
    return {name: anchored(v) if name in PATH_SETTINGS else v for name, v in values.items()}
