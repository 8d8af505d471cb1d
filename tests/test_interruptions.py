import errno
import fcntl
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import h5py
import psutil
import pytest
from builders import COARSE, features_of, reasons, stained, tiny_encoder, write_tiff

import coverslip
from coverslip import threads
from coverslip.encoders.catalogue import CATALOGUE
from coverslip.encoders.weights import with_file
from coverslip.features.encoding import Encoding
from coverslip.store.locks import lock_for
from coverslip.workflows import run


def start(cohort, out, *more, **options):
    inputs = cohort / "slides", cohort / "cohort.csv", "--target", "tls", "--folds", 2
    arguments = "run", *inputs, "--encoder", "resnet18", "--mpp", 1, "--out", out, *more
    command = [sys.executable, "-m", "coverslip", *map(str, arguments)]
    return subprocess.Popen(
        command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, **options
    )


def finish(process):
    messages = process.communicate(timeout=300)[1]
    assert process.returncode == 0, messages
    return messages


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".locks" not in path.parts)
    files = (path for path in files if path.name not in ("coverslip.log", "coverslip-summary.json"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_same_files(folder, expected):
    found = contents(folder)
    assert found.keys() == expected.keys()
    assert [name for name in found if found[name] != expected[name]] == []


@pytest.fixture(scope="module")
def unbroken(phantom, tmp_path_factory):
    finish(start(phantom, out := tmp_path_factory.mktemp("unbroken")))
    return contents(out)


def test_a_run_killed_at_each_stage_resumes_to_the_same_files(phantom, unbroken, tmp_path):
    finished = {}
    for sign in ("features/*/*03-a.h5", "heatmaps/*/*/*.jpg", "predictions.csv"):
        process = start(phantom, tmp_path)
        while not any(tmp_path.glob(sign)) and process.poll() is None:
            time.sleep(0.002)
        process.kill()
        process.communicate()
        finished = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.h5")} | finished
    finish(start(phantom, tmp_path))
    assert_same_files(tmp_path, unbroken)
    assert all(path.stat().st_mtime_ns == written for path, written in finished.items())


@pytest.mark.parametrize("room", [20_000, 150_000])
def test_a_write_that_finds_no_room_stops_cleanly_and_resumes(phantom, unbroken, tmp_path, room):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    process = start(phantom, tmp_path, preexec_fn=limit)
    messages = process.communicate(timeout=300)[1]
    assert process.returncode == 2 and "Free some space" in messages and "Traceback" not in messages
    finish(start(phantom, tmp_path))
    assert_same_files(tmp_path, unbroken)


def test_two_jobs_on_one_store_embed_each_slide_once(phantom, unbroken, tmp_path):
    # Holding one slide's lock keeps both jobs alive until they have shared out the rest.
    with lock_for(tmp_path / "store", "synthetic-08-a"):
        jobs = [start(phantom, tmp_path / name, "--store", tmp_path / "store") for name in "ab"]
        while len(list(tmp_path.rglob("*.h5"))) < 7 and all(job.poll() is None for job in jobs):
            time.sleep(0.05)
        time.sleep(1)
        assert not any(tmp_path.rglob("*08-a.h5"))
    logs = [finish(job) for job in jobs]
    tiles = sum(int(log.partition("Embedded ")[2].split(" ")[0] or 0) for log in logs)
    assert tiles == sum(len(coverslip.read_features(p).coords) for p in tmp_path.rglob("*.h5"))
    assert (tmp_path / "b/predictions.csv").read_bytes() == unbroken["predictions.csv"]


def test_features_replaced_by_another_job_are_not_trained_on(cohort, tmp_path, monkeypatch):
    def replace_then_announce(*arguments, announce=run._announce):
        other = write_tiff(tmp_path / "other/synthetic-01-a.tif", stained(1024, 1024))
        coverslip.embed(other, out=tmp_path / "second", store=tmp_path / "store", **COARSE)
        announce(*arguments)

    monkeypatch.setattr(run, "_announce", replace_then_announce)
    options = {"target": "tls", "folds": 2, "out": tmp_path / "out", "store": tmp_path / "store"}
    with pytest.raises(coverslip.CoverslipError, match="another job replaced it"):
        coverslip.run(cohort / "slides", cohort / "cohort.csv", **options, **COARSE)


def test_open_files_stay_flat_over_many_slides(tmp_path, monkeypatch):
    for number in range(60):
        write_tiff(tmp_path / f"in/{number}.tif", stained(300, 300, number))
    counts, encode = [], Encoding.encode

    def counting(self, *arguments):
        counts.append(psutil.Process().num_fds())
        return encode(self, *arguments)

    monkeypatch.setattr(Encoding, "encode", counting)
    coverslip.embed(tmp_path / "in", out=tmp_path / "out", workers=2, **COARSE)
    assert len(counts) == 60 and max(counts[30:]) <= max(counts[:10]) + 4


def test_downloaded_weights_load_with_no_network(monkeypatch):
    path = coverslip.download_encoder("resnet18")
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda *call: attempts.append(call) or 1 / 0)
    assert with_file(CATALOGUE["resnet18"]).weights.path == path and not attempts


@pytest.mark.parametrize(("quota", "cores"), [("150000 100000", 2), ("max 100000", 64)])
def test_workers_follow_a_containers_allowance(tmp_path, monkeypatch, quota, cores):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(threads, "_CONTAINER_QUOTA", Path(tmp_path / "cpu.max"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert threads.available_cores() == cores
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    assert threads.available_cores() == min(cores, 8)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_run_that_then_resumes(phantom, unbroken, tmp_path, stop):
    with lock_for(tmp_path / "features", "synthetic-08-a"):  # so it cannot end by itself
        process = start(phantom, tmp_path)
        while not any(tmp_path.glob("features/*/*.h5")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(stop)
        messages = process.communicate(timeout=60)[1]
    assert process.returncode == 2 and "Stopped" in messages and "Traceback" not in messages
    assert json.loads((tmp_path / "coverslip-summary.json").read_text())["status"] == "stopped"
    options = {"target": "tls", "folds": 2, "encoder": "resnet18", "mpp": 1, "out": tmp_path}
    coverslip.run(phantom / "slides", phantom / "cohort.csv", **options)
    assert (tmp_path / "predictions.csv").read_bytes() == unbroken["predictions.csv"]
    assert (tmp_path / "coverslip.log").read_text().count("Started `run`") == 2


def test_a_reader_that_crashes_or_hangs_costs_its_slide(
    phantom, tmp_path, before_each_read, monkeypatch
):
    whole = coverslip.embed(phantom / "slides", encoder=tiny_encoder(), out=tmp_path / "whole")
    once = tmp_path / "crashes-once"
    once.touch()
    before_each_read(
        "name = self.path.name; '02-' in name and ctypes.string_at(0); "
        "'04-' in name and ctypes.PyDLL(None).pause(); "
        f"'06-' in name and os.path.exists('{once}') and (os.remove('{once}') or os.abort())"
    )
    monkeypatch.setenv("COVERSLIP_READ_TIMEOUT", "5")
    result = coverslip.embed(phantom / "slides", encoder="tiny", out=tmp_path / "out")
    assert result.failed == ["synthetic-02-a", "synthetic-04-a"] and not once.exists()
    assert "crashed" in reasons(result)["synthetic-02-a"]
    assert "no answer in 5 s" in reasons(result)["synthetic-04-a"]
    found = features_of(tmp_path / "out")
    assert (
        len(found) == len(whole.samples) - 2
        and found.items() <= features_of(tmp_path / "whole").items()
    )
    summary = json.loads((tmp_path / "out/coverslip-summary.json").read_text())
    assert [own["sample"] for own in summary["failures"]] == result.failed
    assert summary["throughput"][0]["tiles"] > 0 and summary["seconds_by_stage"]["embedding"] >= 5
    assert "crashed" in (tmp_path / "out/coverslip.log").read_text()


def test_a_store_with_no_locks_and_a_file_open_in_a_notebook(phantom, tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "not here")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    slide = phantom / "slides/synthetic-01-a.svs"
    coverslip.embed(slide, encoder=tiny_encoder(), out=tmp_path)
    (path,) = tmp_path.rglob("*.h5")
    with h5py.File(path) as file:
        assert (coverslip.read_features(path).features == file["features"][()]).all()
