"""Slides from an S3 server on loopback, and what is remembered of a large cohort."""

import os
import shutil
import socket
import subprocess
import tempfile
import time

import pytest
from builders import ONE_FIT, cli, features_of, reasons, stained, tiny_encoder, write_tiff
from fsspec.implementations.local import LocalFileSystem

import coverslip
from coverslip import urls
from coverslip.features import remembered, survey


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("scratch")))
    monkeypatch.setattr(remembered, "cache_folder", lambda: folder / "cache")
    monkeypatch.setattr(urls, "_WAITS_S", (0, 0))
    return folder


@pytest.fixture
def s3(cohort, monkeypatch):
    """The cohort's folder, as the bucket `cohort`."""
    if not shutil.which("rclone"):
        pytest.skip("no rclone on PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    flags = (
        "--addr",
        f"127.0.0.1:{address[1]}",
        "--auth-key",
        "name,secret",
        "--dir-cache-time",
        "0s",
    )
    server = subprocess.Popen(["rclone", "serve", "s3", cohort.parent, *flags])
    names = {
        "ACCESS_KEY_ID": "name",
        "SECRET_ACCESS_KEY": "secret",
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in (names | {"ENDPOINT_URL": f"http://127.0.0.1:{address[1]}"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    while server.poll() is None:
        with socket.socket() as client:
            if not client.connect_ex(address):
                break
        time.sleep(0.05)
    yield "s3://cohort"
    server.kill()


def test_a_run_from_s3_equals_a_local_one(cohort, s3, scratch, tmp_path_factory, monkeypatch):
    here, there = (tmp_path_factory.mktemp(name) for name in ("here", "there"))
    options = {"target": "tls", "folds": 2, "encoder": tiny_encoder(), "epochs": 3, **ONE_FIT}
    local = coverslip.run(cohort / "slides", cohort / "cohort.csv", out=here, **options)
    remote = coverslip.run(f"{s3}/slides", cohort / "cohort.csv", out=there, **options)
    assert remote.predictions.equals(local.predictions) and features_of(there) == features_of(here)
    assert not any(scratch.glob(".coverslip*"))

    # The same slides have the same keys, wherever they are. Only the broken one is fetched.
    (cohort / "slides/synthetic-08-a.svs").write_bytes(b"no slide")
    fetched, fetch = [], urls.Url.fetch
    monkeypatch.setattr(urls.Url, "fetch", lambda *a: fetched.append(a[0].name) or fetch(*a))
    out = tmp_path_factory.mktemp("again")
    again = coverslip.embed(there / "study.toml", store=here / "features", out=out)
    assert len(again.samples) == 7 and fetched == ["synthetic-08-a.svs"]
    assert reasons(again)["synthetic-08-a"].startswith("s3://cohort/slides/synthetic-08-a.svs: ")
    assert "holds no slides" in cli("embed", f"{s3}/none", "--encoder", "tiny", "--out", out).stderr


def test_the_cache_is_bounded_and_transfers_are_retried(tmp_path, scratch, monkeypatch):
    for number in range(24):
        write_tiff(tmp_path / f"in/{number:02}.tif", stained(600, 600, number))
    tried, held, get = [], [], LocalFileSystem.get_file

    def unreliable(self, name, copy):
        tried.append(name)
        held.append(len(list(scratch.glob(".coverslip*"))))
        if name.endswith("07.tif") or tried.count(name) == 1:
            raise TimeoutError
        get(self, name, copy)

    monkeypatch.setattr(LocalFileSystem, "get_file", unreliable)
    result = coverslip.embed(
        (tmp_path / "in").as_uri(), encoder=tiny_encoder(), workers=2, out=tmp_path / "o"
    )
    assert len(result.samples) == 23 and "cannot be fetched" in reasons(result)["07"]
    assert 2 <= max(held) <= 8 and not any(scratch.glob(".coverslip*"))


@pytest.mark.parametrize(
    ("source", "out", "message"),
    [
        ("sftp://me:word@host/x", "o", "password"),
        (".", "s3://bucket/out", "only slides can be remote"),
    ],
)
def test_addresses_that_cannot_serve_are_refused(source, out, message):
    with pytest.raises(coverslip.CoverslipError, match=message):
        coverslip.embed(source, encoder="resnet18", out=out)


def test_a_rerun_opens_only_the_slides_that_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(remembered, "FEWEST_SLIDES", 3)
    monkeypatch.setattr(remembered, "SETTLED_S", 0)
    paths = [
        write_tiff(tmp_path / f"in/{n}.tif", stained(600, 600, n), compression=None)
        for n in range(3)
    ]
    options = {"encoder": tiny_encoder(), "out": tmp_path / "o"}
    coverslip.embed(tmp_path / "in", **options)
    before, stated = features_of(tmp_path / "o"), paths[1].stat()
    opened, open_slide = [], survey.open_slide
    monkeypatch.setattr(survey, "open_slide", lambda p, **k: opened.append(p) or open_slide(p, **k))
    paths[1].write_bytes(paths[2].read_bytes())  # the same size, and then the same time
    os.utime(paths[1], ns=(stated.st_atime_ns, stated.st_mtime_ns))
    coverslip.embed(tmp_path / "in", **options)
    assert opened == [paths[1]] and features_of(tmp_path / "o") == before | {"1.h5": before["2.h5"]}
