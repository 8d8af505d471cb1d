"""Errors that a user can mend, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class CoverslipError(Exception):
    """A problem with the input. The message names the file, the cause and the fix."""


class NothingLeft(CoverslipError):
    """Every file failed or was left out."""


class FileError(CoverslipError):
    """One input file cannot be used. A batch records it and goes on."""

    stage = "read"

    @classmethod
    def about(cls, path: object, error: Exception) -> "FileError":
        """A decoder's surprise costs one file, not the cohort."""
        if isinstance(error, FileError):
            return error
        return cls(f"{path}: cannot be read ({type(error).__name__}: {error}). Export it again.")


def some(items: Iterable[object], limit: int = 5) -> str:
    """List the first few items, and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith(("ch", "s")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def near_matches(name: str, choices: Iterable[str], cutoff: float = 0.6) -> list[str]:
    spelling = {choice.casefold(): choice for choice in choices}
    return [spelling[near] for near in get_close_matches(name.casefold(), spelling, cutoff=cutoff)]


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the near matches of `name`, or else the choices."""
    choices = list(choices)
    if near := near_matches(name, choices):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"Choose from {some(map(repr, choices), 30)}."
