"""Drawing a chart once, for the page and for a paper."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, product
from textwrap import shorten
from typing import Any

import matplotlib
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from coverslip.report.pictures import data_uri
from coverslip.store.folder import OutputFolder

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MANY_COLOURS = tuple(matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)]))
GUIDE: dict[str, Any] = {"color": "#aaaaaa", "linewidth": 1, "linestyle": ":"}
_STYLE = {
    "text.parse_math": False,  # a user's label is text, even with dollar signs
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.fonttype": "none",  # text stays editable
    "pdf.fonttype": 42,
    "svg.hashsalt": "coverslip",
}
_UNDATED: dict[str, Any] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def line_styles() -> Iterator[dict[str, Any]]:
    pairs = product(("-", "--", ":", "-."), COLOURS)
    return cycle({"linestyle": style, "color": colour} for style, colour in pairs)


def class_colours(classes: Sequence[str]) -> dict[str, list[int]]:
    """RGB, from 0 to 255."""
    palette = COLOURS[:-1] if len(classes) < len(COLOURS) else _MANY_COLOURS
    pairs = zip(classes, cycle(palette))
    return {name: [round(255 * part) for part in to_rgb(colour)] for name, colour in pairs}


def short(name: str) -> str:
    return name if len(name) <= 34 else shorten(name, 34, placeholder="…")


class Gallery:
    """Writes figures/PREFIX-NAME in each format, and keeps each PNG for the page."""

    def __init__(self, out: OutputFolder, prefix: str, formats: Iterable[str]) -> None:
        self._out, self._prefix, self._formats = out, prefix, dict.fromkeys(("png", *formats))
        self.pictures: dict[str, str] = {}

    @contextmanager
    def figure(self, name: str, width: float = 5, height: float = 4.5) -> Iterator[Figure]:
        with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
            yield (figure := Figure(figsize=(width, height), layout="constrained"))
            for format in self._formats:
                figure.savefig(
                    file := io.BytesIO(), format=format, dpi=160, metadata=_UNDATED[format]
                )
                figure.set_layout_engine("none")  # laying out once is enough
                self._out.write(f"figures/{self._prefix}-{name}.{format}", file.getvalue())
                if format == "png":
                    self.pictures[name] = data_uri(file.getvalue(), "png")
