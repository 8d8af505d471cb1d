"""Filling the templates. Everything is escaped, so a user's text stays text."""

from importlib.metadata import version
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from coverslip.errors import count
from coverslip.report.pictures import file_uri, picture_uri

_RECORDED = ("coverslip", "torch", "timm", "scikit-learn", "numpy", "openslide-python")


def versions() -> dict[str, str]:
    return {name: version(name) for name in _RECORDED}


def p_text(p: float) -> str:
    return "p undefined" if np.isnan(p) else "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def _figure(value: float, decimals: int) -> str:
    """Large numbers need fewer decimals."""
    return f"{value:.{decimals}f}" if abs(value) < 10 else f"{value:,.{abs(value) < 1000:d}f}"


def render(template: str, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("coverslip.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"picture": picture_uri, "counted": count, "jpeg": file_uri}
    templates.filters["figure"] = _figure
    templates.globals |= {"versions": versions(), "defined": pd.notna, "p_text": p_text}
    return templates.get_template(template).render(values)
