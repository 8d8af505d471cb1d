"""The `cells` commands."""

from typing import TYPE_CHECKING, Any

import typer

import coverslip
from coverslip.cli.console import messages
from coverslip.cli.flags import takes
from coverslip.cli.results import exit_by
from coverslip.errors import count
from coverslip.settings.cells import DetectSettings, EvaluateSettings, ScoreSettings, TrainSettings

if TYPE_CHECKING:
    from coverslip.workflows.cells_train import NucleiResult

cells = typer.Typer(
    rich_markup_mode=None, no_args_is_help=True, help="Find nuclei, and score them."
)


def _show_metrics(result: "NucleiResult") -> None:
    table = result.metrics.pivot(index="metric", columns="class", values="value").drop("nuclei")
    typer.echo(table.to_string(float_format="{:.3f}".format, na_rep=""))
    typer.echo(f"Report: {result.report}")
    exit_by(result)


@cells.command()
@takes(DetectSettings)
def detect(**options: Any) -> None:
    """Find, outline and classify the nuclei of slides."""
    with messages():
        result = coverslip.detect_cells(**options)
    typer.echo(
        f"{result.counts['nuclei'].sum():,} nuclei in {count(len(result.counts), 'slide')}: "
        f"{result.out}"
    )
    exit_by(result)


@cells.command()
@takes(ScoreSettings)
def score(**options: Any) -> None:
    """Count each class of cell around tumour cells: in the whole tumour, its front and centre."""
    with messages():
        result = coverslip.score_cells(**options)
    typer.echo(f"{result.out / 'scores.csv'}\nReport: {result.report}")
    exit_by(result)


@cells.command()
@takes(TrainSettings)
def train(**options: Any) -> None:
    """Train a nuclei model on outlined images."""
    with messages():
        result = coverslip.train_cells(**options)
    _show_metrics(result)


@cells.command()
@takes(EvaluateSettings)
def evaluate(**options: Any) -> None:
    """Score a nuclei model on outlined images that it has not seen."""
    with messages():
        result = coverslip.evaluate_cells(**options)
    _show_metrics(result)
