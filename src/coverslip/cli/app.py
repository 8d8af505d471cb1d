"""The commands. Each is a thin call of the Python function of the same name."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import coverslip
from coverslip.cli.console import exit_by, messages
from coverslip.cli.flags import takes
from coverslip.settings import DemoSettings, EmbedSettings, PredictSettings, Study

if TYPE_CHECKING:
    from coverslip.workflows.run import RunResult

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"coverslip {coverslip.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """From H&E slides and a clinical table to a validated biomarker.

    Start with `coverslip demo`. Exit status: 0 all done; 1 finished, but some input files failed;
    2 refused or could not finish.
    """


def _show_run(result: "RunResult") -> None:
    auroc = result.metrics[result.metrics["metric"] == "auroc"].rename(columns={"value": "auroc"})
    columns = ["target", "encoder", "model", "split", "auroc", "ci_low", "ci_high"]
    typer.echo(auroc[columns].to_string(index=False, float_format="{:.3f}".format))
    typer.echo(f"\n{result.summary}\nReport: {result.report}")
    exit_by(result)


@app.command()
@takes(Study)
def run(**options: Any) -> None:
    """Embed, validate, refit and report.

    SOURCE may also be a study.toml, which flags then override.
    """
    with messages():
        result = coverslip.run(**options)
    _show_run(result)


@app.command()
@takes(DemoSettings)
def demo(**options: Any) -> None:
    """Run the main job on a small synthetic cohort."""
    with messages():
        result = coverslip.demo(**options)
    _show_run(result)


@app.command()
@takes(EmbedSettings)
def embed(**options: Any) -> None:
    """Turn slides or patches into feature files."""
    with messages():
        result = coverslip.embed(**options)
    for folder in result.folders.values():
        typer.echo(folder)
    exit_by(result)


@app.command()
@takes(PredictSettings)
def predict(**options: Any) -> None:
    """Apply a run's model to new samples."""
    with messages():
        result = coverslip.predict(**options)
    typer.echo(result.out / "predictions.csv")
    exit_by(result)


@app.command()
def encoders(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """List the encoders, with their licences."""
    table = coverslip.list_encoders()
    typer.echo(
        table.to_json(orient="records", indent=1) if as_json else table.to_string(index=False)
    )
