"""Results on stdout, and the exit status."""

from typing import TYPE_CHECKING, Any

import typer

from coverslip.errors import count

if TYPE_CHECKING:
    import pandas as pd

    from coverslip.ledger import Result
    from coverslip.workflows.check import CheckResult

_FILES_SHOWN, _EXCLUSIONS_SHOWN = 40, 10


def exit_by(result: "Result") -> None:
    if result.failed:
        typer.echo(f"{count(len(result.failed), 'file')} failed, as listed above.", err=True)
        raise typer.Exit(1)


def _show_metrics(metrics: "pd.DataFrame") -> None:
    from coverslip.stats.truth import CHANCE

    main = metrics[metrics["metric"].isin(CHANCE)].drop(columns="fold_sd")
    main = main if main["cohort"].nunique() > 1 else main.drop(columns="cohort")
    for metric, rows in main.groupby("metric", sort=False):
        rows = rows.drop(columns="metric").rename(columns={"value": metric})
        typer.echo(rows.to_string(index=False, float_format="{:.3f}".format) + "\n")


def show_run(result: Any) -> None:
    """Of any command that has a summary and a report."""
    if hasattr(result, "metrics"):
        _show_metrics(result.metrics)
    typer.echo(
        "\n".join([result.summary, *getattr(result, "warnings", []), f"Report: {result.report}"])
    )
    if getattr(result, "alarm", False):
        raise typer.Exit(3)
    exit_by(result)


def show_check(result: "CheckResult") -> None:
    files = result.files
    patients = f" of {count(files['patient'].nunique(), 'patient')}" if "patient" in files else ""
    typer.echo(f"{count(len(files), 'usable file')}{patients}.")
    if "format" in files and len(files) > _FILES_SHOWN:
        kinds = files.round({"mpp": 2}).groupby(["format", "mpp", "mpp_from"])
        typer.echo(kinds.size().reset_index(name="slides").to_string(index=False))
        typer.echo("With --out, files.csv lists each one.")
    elif 0 < len(files) <= _FILES_SHOWN:
        shown = files if files["estimated"].any() else files.drop(columns="estimated")
        typer.echo(shown.to_string(index=False, float_format="{:.4g}".format))
    for stage, rows in result.excluded.groupby("stage"):
        more = f", the first {_EXCLUSIONS_SHOWN}" if len(rows) > _EXCLUSIONS_SHOWN else ""
        typer.echo(f"\nLeft out ({stage}): {len(rows):,}{more}")
        for row in rows.head(_EXCLUSIONS_SHOWN).itertuples():
            typer.echo(f"  {row.sample}: {row.reason}")
    typer.echo("\n" + "\n".join(result.findings))
    for problem in result.problems:
        typer.echo(f"Error: {problem}", err=True)
    if result.problems:
        raise typer.Exit(2)
    exit_by(result)


def show_encoders(table: "pd.DataFrame") -> None:
    columns = {
        "name": table["name"],
        "size": table["parameters"].map(lambda number: f"{number / 1e6:,.0f} M"),
        "width": table["width"].map(str),
        "tile": table["tile_px"].map(str) + " @ " + table["mpp"].map("{:g}".format),
        "gated": table["gated"].map({True: "yes", False: "no"}),
        "commercial use": table["commercial_use"].map({True: "yes", False: "no"}).fillna("unknown"),
        "licence": table["licence"],
        "about": table["about"],
    }
    cells = [[title, *values] for title, values in columns.items()]
    for row in zip(
        *([cell.ljust(max(map(len, own))) for cell in own] for own in cells), strict=True
    ):
        typer.echo("  ".join(row).rstrip())
    typer.echo("\nAlso timm:NAME, hf:REPO, or a model's folder. Tiles are in px @ µm/px.")
