"""The base of all settings, and the kinds of value that they take."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from coverslip.errors import CoverslipError, suggest
from coverslip.urls import Url, is_url

POSITIONAL = ("name", "run", "source", "matrix", "dataset", "reference", "rescans", "table")


def listed(value: Any) -> list[Any]:
    values = value if isinstance(value, list | tuple) else [value]
    return [item for number, item in enumerate(values) if item not in values[:number]]


def _comma_listed(value: Any) -> list[Any]:
    values = listed(value)
    one_text = len(values) == 1 and isinstance(values[0], str)
    return [item.strip() for item in values[0].split(",")] if one_text else values


def _encoder_names(value: Any) -> list[Any]:
    if any(hasattr(item, "forward") for item in listed(value)):
        raise CoverslipError("Give a module to `register_encoder`, and its name to `encoder`.")
    return [str(item.absolute()) if isinstance(item, Path) else item for item in listed(value)]


def is_folder_name(encoder: Any) -> bool:
    return isinstance(encoder, str) and "/" in encoder and ":" not in encoder.partition("/")[0]


def _local(path: Path) -> Path:
    if is_url(path):
        raise CoverslipError(
            f"{Url(path)}: only slides can be remote. Give a local file or folder."
        )
    return path.expanduser().absolute()


def _local_or_remote(path: Path) -> Path:
    if is_url(path) and re.match(".*:.*@", path.parts[1]):
        raise CoverslipError("SOURCE holds a password, which results would show. Leave it out.")
    return Url(path) if is_url(path) else _local(path)


Location = Annotated[Path, AfterValidator(_local)]
Sources = Annotated[
    list[Annotated[Path, AfterValidator(_local_or_remote)]], BeforeValidator(listed)
]
Locations = Annotated[list[Location], BeforeValidator(listed)]
Names = Annotated[list[str], BeforeValidator(listed)]
EncoderNames = Annotated[list[str], BeforeValidator(_encoder_names)]
EncoderName = Annotated[str, BeforeValidator(lambda value: _encoder_names(value)[0])]
CommaNames = Annotated[list[str], BeforeValidator(_comma_listed)]
AnyCase = BeforeValidator(lambda value: value.casefold() if isinstance(value, str) else value)
Level = Annotated[Literal["sample", "patient"] | None, AnyCase]
FigureFormats = Annotated[
    list[Annotated[Literal["png", "svg", "pdf"], AnyCase]], BeforeValidator(_comma_listed)
]
Axis = TypeVar("Axis")
Grid = Annotated[list[Axis], BeforeValidator(_comma_listed)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True
    )

    @classmethod
    def positional(cls) -> list[str]:
        """A run that may be left out is a flag."""
        fields = cls.model_fields
        return [n for n in POSITIONAL if n in fields and (n != "run" or fields[n].is_required())]

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, where None means unset."""
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            raise CoverslipError(" ".join(map(cls._explain, error.errors()))) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        name = str(problem["loc"][0])
        flag = name.upper() if name in cls.positional() else f"--{name.replace('_', '-')}"
        if problem["type"] == "extra_forbidden":
            return f"There is no setting {name!r}. {suggest(name, cls.model_fields)}"
        if problem["type"] == "missing":
            return f"Give {flag}: {cls.model_fields[name].description}"
        return f"{flag} {problem['input']}: {problem['msg']}."


WEIGHTS = "A folder that holds the encoders' weights. Default: the hub."
FIGURES = "Also write the figures as svg or pdf. Repeatable."
DEVICE = "auto (all GPUs), cpu, mps, cuda, or some as cuda:0,cuda:2."
CLUSTER = "A Ray cluster's address, or local to start one here."
