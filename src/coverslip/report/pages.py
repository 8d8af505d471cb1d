"""Filling the templates. Everything is escaped, so a user's text stays text."""

from typing import Any

import jinja2

from coverslip.errors import count
from coverslip.report.pictures import file_uri, picture_uri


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
    return templates.get_template(template).render(values)
