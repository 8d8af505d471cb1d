import re
import shutil
from pathlib import Path

import pytest

import coverslip
from coverslip.settings import cells, variation
from coverslip.settings.analyses import SignatureSettings
from coverslip.settings.commands import PatchSettings, PredictSettings
from coverslip.settings.outcomes import OutcomeSettings
from coverslip.settings.study import CheckSettings

ROOT = Path(__file__).parent.parent


def test_the_reference_names_every_setting_and_function():
    named = set(re.findall(r"`(?:coverslip\.)?(\w+)", (ROOT / "docs/reference.md").read_text()))
    models = [CheckSettings, PredictSettings, PatchSettings, SignatureSettings, OutcomeSettings]
    models += [cells.DetectSettings, cells.ScoreSettings, cells.TrainSettings]
    models += [variation.RobustnessSettings, variation.HardenSettings, variation.DriftSettings]
    assert {name for model in models for name in model.model_fields} | {*coverslip.__all__} <= named


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_python_example_runs(demo, tmp_path, monkeypatch, capsys):
    shutil.copytree(demo / "phantom/slides", tmp_path / "slides")
    shutil.copy(demo / "phantom/cohort.csv", tmp_path)
    shutil.copytree(demo / "features", tmp_path / "results/features")
    monkeypatch.chdir(tmp_path)
    pages = ((ROOT / f"docs/{name}.md").read_text() for name in ("run", "validation"))
    exec("\n".join(re.search(r"```python\n(.*?)```", page, re.S)[1] for page in pages), {})
    assert (
        "AUROC of" in capsys.readouterr().out
        and (tmp_path / "predictions/predictions.csv").exists()
    )
