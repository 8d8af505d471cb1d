"""The version of all that Coverslip stores."""

from pathlib import Path

from coverslip.errors import FileError

FORMAT_VERSION = 1


def require_readable(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise FileError(
            f"{path}: has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade Coverslip."
        )
