"""Files on remote storage, which fsspec reaches."""

import re
import time
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, TypeVar

from coverslip.errors import CoverslipError, FileError

Answer = TypeVar("Answer")
if TYPE_CHECKING:
    _Native = Path
else:
    _Native = type(Path())

_WAITS_S = (1, 4, 15)
_BLOCK_BYTES = 2**16


def is_url(path: str | PurePath) -> bool:
    return bool(re.match(r"[a-z][a-z0-9]+:/", PurePath(path).as_posix()))


class Url(_Native):
    """Has a path's name, suffix and parts, so that samples are named as in a local folder."""

    def __str__(self) -> str:
        plain = PurePath(*self.parts).as_posix()
        return plain.replace(":/", ":///" if plain.startswith("file:") else "://", 1)

    def _ask(self, question: Callable[[Any, str], Answer]) -> Answer:
        import fsspec

        try:
            place = fsspec.url_to_fs(str(self))
        except (ImportError, ValueError) as error:
            fix = " Run `pip install s3fs`." * (self.parts[0] == "s3:")
            raise CoverslipError(f"{self}: cannot be reached ({error}).{fix}") from None
        waits = list(_WAITS_S)
        while True:
            try:
                return question(*place)
            except Exception as error:  # the backends' errors share no base
                lasting = isinstance(error, FileNotFoundError | PermissionError)
                if lasting or not waits or "Credentials" in type(error).__name__:
                    raise FileError(
                        f"{self}: cannot be fetched ({type(error).__name__}: {error}). Check the "
                        "address, your credentials, and the room in TMPDIR."
                    ) from None
            time.sleep(waits.pop(0))

    def files(self) -> dict["Url", str]:
        """Every visible file at or under it, with a text that changes when the file does."""

        def find(system: Any, root: str) -> dict[Url, str]:
            system.invalidate_cache()
            found = system.find(root, detail=True)
            system.invalidate_cache()
            inside = {PurePath(name).relative_to(root): facts for name, facts in found.items()}
            return {
                self / name: str(sorted(facts.items()))
                for name, facts in inside.items()
                if not any(part.startswith(".") for part in name.parts)
            }

        return self._ask(find)

    def open(self, *_: Any, **__: Any) -> Any:
        """For reading a few parts of it."""
        return self._ask(lambda system, name: system.open(name, "rb", block_size=_BLOCK_BYTES))

    def fetch(self, copy: Path) -> None:
        def whole(system: Any, name: str) -> None:
            system.get_file(name, str(copy))
            if copy.stat().st_size != system.size(name):
                raise OSError("the transfer ended early")

        self._ask(whole)
