"""The version of all that Coverslip stores."""

from pathlib import Path

from coverslip.errors import FileError

FORMAT_VERSION = 1
"""Of features and of result folders."""
MODEL_VERSION = 3


def require_readable(version: int, path: Path, newest: int = FORMAT_VERSION) -> None:
    if version > newest:
        raise FileError(
            f"{path}: has format version {version}, and this release reads up to "
            f"{newest}. Upgrade Coverslip."
        )
