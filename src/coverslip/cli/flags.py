"""A command's arguments and flags, generated from its settings model."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_origin

import typer

from coverslip.settings import POSITIONAL, Options

_METAVARS = {
    "DIR": ("out", "store"),
    "COL": ("target", "id", "patient", "split"),
    "N": ("tile_px", "workers", "folds", "seed"),
    "X": ("mpp", "slide_mpp"),
    "NAME": ("encoder", "model", "device"),
}

Command = Callable[..., None]


def takes(settings: type[Options]) -> Callable[[Command], Command]:
    """Give a `**options` function the model's fields. Each arrives as text, or None if unset."""
    parameters = []
    # The most specific model's own fields lead the help.
    own_first = [name for model in settings.__mro__ for name in inspect.get_annotations(model)]
    for name in dict.fromkeys((*POSITIONAL, *own_first)):
        if not (field := settings.model_fields.get(name)):
            continue
        has_default = not field.is_required() and field.default not in (None, [])
        text = (
            f"{field.description} Default: {field.default}." if has_default else field.description
        )
        kind: Any = list[str] if get_origin(field.annotation) is list else str
        if name in POSITIONAL:
            kind, info = str, typer.Argument(help=text, metavar=name.upper(), show_default=False)
        else:
            metavar = next((word for word, names in _METAVARS.items() if name in names), "TEXT")
            flag = f"--{name.replace('_', '-')}"
            info = typer.Option(flag, help=text, metavar=metavar, show_default=False)
        annotation: Any = Annotated[kind | None, info]
        parameters.append(
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
            )
        )

    def decorate(command: Command) -> Command:
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate
