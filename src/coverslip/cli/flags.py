"""A command's arguments and flags, generated from its settings model."""

import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any, get_origin

import typer
from pydantic.fields import FieldInfo

from coverslip.settings.options import Options, listed

_METAVARS = {
    "PATH": "source table out store keep_regions exclude_regions stain_target weights sample "
    "expected matrix genes expression annotations slides regions run",
    "COL": "target id patient split mpp_column time follow_up start event censored by site "
    "covariate subgroup rater label strata feature pair biology",
    "N": "tile_px workers folds seed repeats size bag_size batch_size damp inner_folds epochs "
    "patience hidden neighbours per_class port views steps samples tiles test_tiles",
    "X": "mpp slide_mpp min_focus max_whitespace rate decay holdout horizon auc_time memory_gb "
    "minutes image_mpp radius_um front_um window_um severity",
    "NAME": "encoder model device stain format region_class loss optimiser time_unit cohort "
    "figure_format imbalance sets method values group_on annotation_class perturbation",
    "EXPR": "where external",
    "ADDRESS": "cluster",
    "I/N": "shard",
}

Command = Callable[..., None]


def _annotations(name: str, field: FieldInfo, positional: list[str]) -> Iterator[tuple[str, Any]]:
    text, repeatable = field.description, get_origin(field.annotation) is list
    if field.annotation is not bool and not field.is_required() and field.default not in (None, []):
        shown = ",".join(map(str, field.default)) if repeatable else field.default
        text = f"{text} Default: {shown}."
    flag, kind = f"--{name.replace('_', '-')}", list[str] if repeatable else str
    if name in positional:
        alone = len(positional) == 1  # so it can take several values
        argument = typer.Argument(help=text, metavar=name.upper(), show_default=False)
        yield name, Annotated[(kind if alone else str) | None, argument]
        if not repeatable:
            return
        name, text = f"more_{name}", f"One more {name.upper()}. Repeatable."
    if field.annotation is bool:
        yield name, Annotated[bool | None, typer.Option(flag, help=text, show_default=False)]
        return
    words = (
        word for word, names in _METAVARS.items() if name.removeprefix("more_") in names.split()
    )
    option = typer.Option(flag, help=text, metavar=next(words, "TEXT"), show_default=False)
    yield name, Annotated[kind | None, option]


def takes(settings: type[Options]) -> Callable[[Command], Command]:
    """Give a `**options` function the model's fields. Each arrives as text, or None if unset."""
    # The most specific model's own fields lead the help.
    own_first = [name for model in settings.__mro__ for name in inspect.get_annotations(model)]
    fields, positional = settings.model_fields, settings.positional()
    names = [name for name in dict.fromkeys((*positional, *own_first)) if name in fields]
    annotations = dict(
        pair for name in names for pair in _annotations(name, fields[name], positional)
    )

    def decorate(command: Command) -> Command:
        def call(**options: Any) -> None:
            for name in positional:
                if more := options.pop(f"more_{name}", None):
                    options[name] = [*listed(options[name] or []), *more]
            command(**{name: value for name, value in options.items() if value})

        keyword = inspect.Parameter.KEYWORD_ONLY
        call.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                inspect.Parameter(n, keyword, default=None, annotation=a)
                for n, a in annotations.items()
            ]
        )
        call.__annotations__, call.__name__, call.__doc__ = (
            annotations,
            command.__name__,
            command.__doc__,
        )
        return call

    return decorate
