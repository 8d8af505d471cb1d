"""The commands. Each is a thin call of the Python function of the same name."""

from contextlib import suppress
from typing import Annotated, Any

import typer

import coverslip
from coverslip.cli.cells import cells
from coverslip.cli.console import messages
from coverslip.cli.flags import takes
from coverslip.cli.results import exit_by, show_check, show_encoders, show_run
from coverslip.settings.analyses import SignatureSettings
from coverslip.settings.commands import (
    DemoSettings,
    ExportSettings,
    PatchSettings,
    PredictSettings,
    VerifySettings,
    ViewSettings,
)
from coverslip.settings.outcomes import OutcomeSettings
from coverslip.settings.sources import EmbedCommand
from coverslip.settings.study import CheckSettings, Study
from coverslip.settings.variation import DriftSettings, HardenSettings, RobustnessSettings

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


@app.command()
@takes(Study)
def run(**options: Any) -> None:
    """Embed, validate, refit and report.

    SOURCE may also be a study.toml, which flags then override.
    """
    with messages():
        result = coverslip.run(**options)
    show_run(result)


@app.command()
def init(
    study: Annotated[str, typer.Argument(help="tls, grading, cells, robustness or survival.")],
    out: Annotated[str, typer.Option(metavar="PATH", help="The file to write.")] = "study.toml",
) -> None:
    """Write a published study's settings, to edit and give to `run`."""
    with messages():
        typer.echo(coverslip.init(study, out))


@app.command()
@takes(DemoSettings)
def demo(**options: Any) -> None:
    """Run the main job on a small synthetic cohort."""
    with messages():
        result = coverslip.demo(**options)
    show_run(result)


@app.command()
@takes(EmbedCommand)
def embed(**options: Any) -> None:
    """Turn slides or patches into feature files. SOURCE may also be a study.toml."""
    with messages():
        result = coverslip.embed(**options)
    for folder in result.folders.values():
        typer.echo(folder)
    exit_by(result)


@app.command()
@takes(PatchSettings)
def patches(**options: Any) -> None:
    """Cut labelled patches from the outlined regions of slides."""
    with messages():
        result = coverslip.patches(**options)
    typer.echo(result.out / "labels.csv")
    exit_by(result)


@app.command()
@takes(PredictSettings)
def predict(**options: Any) -> None:
    """Apply a run's model to new samples, and score it if TABLE has their outcomes."""
    with messages():
        result = coverslip.predict(**options)
    typer.echo(result.out / "predictions.csv")
    if result.summary:
        typer.echo(f"{result.summary}\nReport: {result.out / 'report.html'}", err=True)
    exit_by(result)


@app.command()
@takes(SignatureSettings)
def signatures(**options: Any) -> None:
    """Score gene sets in RNA-seq, and group the patients into high and low."""
    with messages():
        result = coverslip.signatures(**options)
    typer.echo(f"{result.summary}\nTable: {result.out / 'scores.csv'}\nReport: {result.report}")


@app.command()
@takes(OutcomeSettings)
def outcomes(**options: Any) -> None:
    """Relate a table's columns to survival: Cox models, curves and associations."""
    with messages():
        result = coverslip.outcomes(**options)
    show_run(result)


@app.command()
@takes(RobustnessSettings)
def robustness(**options: Any) -> None:
    """Measure how far encoders and decisions move under fading, dust, blur, stain and scanner."""
    with messages():
        result = coverslip.robustness(**options)
    show_run(result)


@app.command()
@takes(HardenSettings)
def harden(**options: Any) -> None:
    """Train an encoder to ignore those changes. Its folder is then an --encoder."""
    with messages():
        result = coverslip.harden(**options)
    show_run(result)


@app.command()
@takes(DriftSettings)
def drift(**options: Any) -> None:
    """Compare a lab's daily rescans with their baseline. Exit status 3 is an alarm."""
    with messages():
        result = coverslip.drift(**options)
    show_run(result)


@app.command()
@takes(ViewSettings)
def view(**options: Any) -> None:
    """Browse a run's slides and maps, in a viewer on this computer."""
    with messages():
        viewer = coverslip.view(**options)
    with viewer, suppress(KeyboardInterrupt):
        typer.echo(viewer.url)
        typer.echo("Open that in a browser. Ctrl-C stops the viewer.", err=True)
        viewer.wait()


@app.command()
@takes(CheckSettings)
def check(**options: Any) -> None:
    """Show what would be used, what would be left out, and the cost ahead.

    It takes the flags of `run`, or its study.toml, and loads no model.
    """
    with messages():
        result = coverslip.check(**options)
    show_check(result)


@app.command()
@takes(ExportSettings)
def export(**options: Any) -> None:
    """Write features for CLAM, TRIDENT, STAMP or AnnData, or maps for QuPath or as TIFF."""
    with messages():
        result = coverslip.export(**options)
    typer.echo("\n".join(map(str, result.folders)))
    exit_by(result)


app.add_typer(cells, name="cells")
encoders = typer.Typer(rich_markup_mode=None)
app.add_typer(encoders, name="encoders")


@encoders.callback(invoke_without_command=True)
def list_encoders(
    context: typer.Context,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the encoders, with their licences."""
    if context.invoked_subcommand is None:
        table = coverslip.list_encoders()
        typer.echo(table.to_json(orient="records")) if as_json else show_encoders(table)


@encoders.command()
def download(
    name: str,
    weights: Annotated[
        str | None, typer.Option(metavar="PATH", help="Also copy them into this folder.")
    ] = None,
) -> None:
    """Fetch an encoder's weights, for a node with no network."""
    with messages():
        typer.echo(coverslip.download_encoder(name, weights))


@encoders.command()
@takes(VerifySettings)
def verify(**options: Any) -> None:
    """Compare an encoder with its authors' vector, or with timm's or transformers' loader."""
    with messages():
        found = coverslip.verify_encoder(**options)
    typer.echo(
        f"{found.encoder} {'agrees with' if found.passed else 'DIFFERS from'} {found.against}: "
        f"cosine {found.cosine:.5f}, relative error {found.relative_error:.1e}."
    )
    raise typer.Exit(0 if found.passed else 2)
