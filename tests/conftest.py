import os
import shutil
from pathlib import Path

import pytest
from builders import cli
from hub import local_hub
from hypothesis import settings

from coverslip.slides import isolated
from coverslip.workflows.demo import write_phantom_cohort

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("COVERSLIP_TEST_DATA"):
        pytest.skip("COVERSLIP_TEST_DATA does not name the folder of real data")
    return Path(os.environ["COVERSLIP_TEST_DATA"])


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The folder of one `coverslip demo`. Tests must not change it."""
    out = tmp_path_factory.mktemp("demo")
    done = cli("demo", "--out", out)
    assert done.exit_code == 0, done.stderr
    return out


@pytest.fixture(scope="session")
def phantom(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantom")
    write_phantom_cohort(folder, patients=8, with_two_slides=0, seed=1)
    return folder


@pytest.fixture
def cohort(phantom, tmp_path):
    """Eight synthetic slides and their table, free to be changed."""
    return shutil.copytree(phantom, tmp_path / "cohort")


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    found = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not found:
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    """An empty folder that stands for the model hub."""
    with local_hub(tmp_path_factory.mktemp("hub"), monkeypatch) as folder:
        yield folder


@pytest.fixture
def before_each_read(tmp_path_factory, monkeypatch):
    """Has the reader processes run a line of code before they read a tile of `self.path`."""

    def inject(line):
        folder = tmp_path_factory.mktemp("site")
        (folder / "sitecustomize.py").write_text(
            "import ctypes, os, time\n"
            "from coverslip.slides.tiff_reader import TiffReader\n"
            "stored = TiffReader._stored\n"
            f"def changed(self, *place):\n    {line}\n    return stored(self, *place)\n"
            "TiffReader._stored = changed\n"
        )
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setattr(isolated, "_IDLE", [])
        return folder

    return inject
