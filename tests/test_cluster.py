"""Ray with two nodes on loopback, shards, and several devices."""

import json
import os
import shutil
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch
from builders import (
    NUCLEI_MODEL,
    ONE_FIT,
    cli,
    features_of,
    nuclei_slide,
    reasons,
    stained,
    tiny_encoder,
    write_tiff,
)
from PIL import Image

import coverslip
from coverslip.encoders.tile_encoder import TileEncoder
from coverslip.runtime import crew, device
from coverslip.runtime.cluster import Lost, joined, on_loopback, ray, sizes_for
from coverslip.store.locks import lock_for

RUN = {"target": "tls", "folds": 2, "model": "abmil", "rate": "0.01,0.001", "epochs": 4, **ONE_FIT}


@pytest.fixture(scope="module")
def local(phantom, tmp_path_factory):
    inputs = phantom / "slides", phantom / "cohort.csv"
    return coverslip.run(
        *inputs, encoder=tiny_encoder(), out=tmp_path_factory.mktemp("local"), **RUN
    )


@pytest.fixture(scope="module")
def nodes():
    from ray.cluster_utils import Cluster

    with on_loopback():
        cluster = Cluster()
        for _ in range(2):
            cluster.add_node(num_cpus=1, object_store_memory=10**8)
        yield cluster
        cluster.shutdown()


@pytest.fixture
def standing(nodes, tmp_path, monkeypatch):
    """Workers that last for several commands, as starting them takes longest."""
    with joined(nodes.address, "auto", None, tmp_path) as cluster:
        monkeypatch.setattr(crew.Crew, "cluster", cluster)
        yield cluster


def test_a_run_on_two_nodes_equals_a_local_one(phantom, local, nodes, tmp_path):
    inputs = phantom / "slides", phantom / "cohort.csv"
    result = coverslip.run(
        *inputs, encoder=tiny_encoder(), cluster=nodes.address, out=tmp_path, **RUN
    )
    assert features_of(tmp_path) == features_of(local.out) and len(features_of(tmp_path)) == 8
    pd.testing.assert_frame_equal(result.predictions, local.predictions, check_exact=True)
    assert "2 workers on 2 nodes" in (tmp_path / "coverslip.log").read_text()
    assert not ray.is_initialized()


def test_patches_sweeps_and_nuclei_equal_local_ones(phantom, standing, tmp_path):
    for number in range(9):
        (tmp_path / "patches").mkdir(exist_ok=True)
        Image.fromarray(stained(64, 64, number)).save(tmp_path / f"patches/{number}.png")
    nuclei_slide(tmp_path / "slides/a.tif")
    write_tiff(tmp_path / "slides/glass.tif", stained(700, 700) * 0 + 243)
    found = []
    for cluster in (None, "standing"):
        out, options = tmp_path / str(cluster), {"encoder": tiny_encoder(), "cluster": cluster}
        coverslip.embed(tmp_path / "patches", out=out, **options)
        changes = {"perturbation": "fading,noise", "severity": 0.5, "samples": 3, "tiles": 3}
        swept = coverslip.robustness(phantom / "slides", out=out / "swept", **changes, **options)
        cells = coverslip.detect_cells(
            tmp_path / "slides", model=NUCLEI_MODEL, views=1, cluster=cluster, out=out / "cells"
        )
        assert "no tissue" in reasons(cells)["glass"] and cells.counts["nuclei"][0] > 0
        found.append(
            (features_of(out), swept.robustness.to_csv(), (cells.out / "a.parquet").read_bytes())
        )
    assert found[0] == found[1] and found[0][0]


def test_lost_workers_and_nodes_lose_no_slide_and_double_none(
    phantom, local, nodes, standing, tmp_path
):
    team = standing.team(lambda seat: None)
    with pytest.raises(ZeroDivisionError):
        list(team.map(lambda _, number: 1 / number, [1, 0]))
    written, names = {}, sorted(features_of(local.out))
    held = [lock_for(tmp_path / "features", name.removesuffix(".h5")) for name in names[2:]]
    for lock in held:
        lock.acquire()

    def wait_for(files):
        while len(paths := list(tmp_path.glob("features/*/*.h5"))) < files and not job.done():
            time.sleep(0.01)
        written.update({path: path.stat().st_mtime_ns for path in paths} | written)

    def strike(kill, locks):
        for lock in locks:
            lock.release()
        while not any(tmp_path.glob("features/*/*.part")) and not job.done():
            time.sleep(0.001)
        kill()

    def kill_writer():
        for part in list(tmp_path.glob("features/*/*.part"))[:1]:
            os.kill(int(part.name.split(".")[3]), signal.SIGKILL)

    with ThreadPoolExecutor() as pool:
        job = pool.submit(
            coverslip.embed,
            phantom / "slides",
            encoder=tiny_encoder(),
            cluster="standing",
            out=tmp_path,
        )
        wait_for(2)
        strike(kill_writer, held[:3])
        wait_for(5)
        strike(lambda: nodes.remove_node(next(iter(nodes.worker_nodes)), False), held[3:])
        assert not job.result().failed
    assert features_of(tmp_path) == features_of(local.out)
    assert all(path.stat().st_mtime_ns == when for path, when in written.items())
    assert "A worker was lost" in (tmp_path / "coverslip.log").read_text()
    assert not any(tmp_path.rglob("*.part"))


def test_a_local_cluster_gives_up_on_a_task_that_ends_its_workers(tmp_path, monkeypatch):
    monkeypatch.setattr("coverslip.runtime.cluster._ATTEMPTS", 2)
    with joined("local", "auto", 1, tmp_path) as cluster:
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        team = cluster.team(lambda seat: 10)
        found = team.map(
            lambda ten, n: ten + n if n else os._exit(1), [1, 0, 2], lambda _, e: type(e)
        )
        assert list(found) == [11, Lost, 12]
    assert not ray.is_initialized()


@pytest.mark.parametrize(
    ("device", "cores", "expected"),
    [
        ("auto", None, [(8, 1)] * 4),
        ("auto", 2, [(2, 1)] * 4),
        ("cpu", None, [(8, 0)] * 4 + [(6, 0)] * 2),
        ("cpu", 16, [(16, 0)] * 2 + [(12, 0)]),
    ],
)
def test_workers_follow_the_nodes(device, cores, expected):
    sizes = sizes_for([{"CPU": 32.0, "GPU": 4.0}, {"CPU": 12.0}, {}], device, cores)
    assert [size[:2] for size in sizes] == expected


def test_all_gpus_are_the_default(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert [own.index for own in device.choose_devices()] == [0, 1, 2]
    assert [own.index for own in device.choose_devices("cuda:2, CUDA:0")] == [2, 0]
    with pytest.raises(coverslip.CoverslipError, match="not available"):
        device.choose_devices("cuda:0,cpu")


def test_two_devices_share_the_batches(phantom, local, tmp_path, monkeypatch):
    monkeypatch.setattr(crew, "choose_devices", lambda _: [torch.device("cpu", n) for n in (0, 1)])
    calls, encode = [], TileEncoder.__call__
    monkeypatch.setattr(
        TileEncoder, "__call__", lambda *a: calls.append(a[0]) or time.sleep(0.05) or encode(*a)
    )
    inputs = phantom / "slides", phantom / "cohort.csv"
    result = coverslip.run(*inputs, encoder=tiny_encoder(), workers=2, out=tmp_path, **RUN)
    assert len(Counter(calls)) == 2 and result.predictions.equals(local.predictions)


@pytest.mark.parametrize("first", [0, 1])
def test_four_shards_give_one_whole_result(cohort, local, tmp_path, first):
    (cohort / "slides/zz-broken.svs").write_bytes(b"no slide")
    options = {"encoder": tiny_encoder(), "out": tmp_path / "out"}
    with ThreadPoolExecutor(3) as pool:
        shards = [f"{first + number}/4" for number in range(3)]
        shares = list(
            pool.map(lambda s: coverslip.embed(cohort / "slides", shard=s, **options), shards)
        )
    assert (
        len({name for own in shares for name in own.samples})
        == 6
        == len(features_of(options["out"]))
    )
    assert not (tmp_path / "out/excluded.csv").exists()
    last = coverslip.embed(cohort / "slides", shard=f"{first + 3}/4", **options)
    assert features_of(options["out"]) == features_of(local.out) and len(last.samples) == 8
    assert list(pd.read_csv(tmp_path / "out/excluded.csv")["sample"]) == ["zz-broken"]
    summaries = [json.loads(path.read_text()) for path in options["out"].glob("*of4-summary.json")]
    assert [own["throughput"][0]["files"] for own in summaries] == [2] * 4


def test_shards_take_a_study_file_and_find_nuclei(phantom, local, tmp_path):
    tiny_encoder()
    copy = shutil.copytree(phantom / "slides", tmp_path / "copy")
    (copy / "synthetic-01-a.svs").unlink()
    done = cli(
        "embed",
        local.out / "study.toml",
        "--source",
        copy,
        "--shard",
        "1/2",
        "--out",
        tmp_path / "e",
    )
    assert (
        done.exit_code == 0 and features_of(tmp_path / "e").items() < features_of(local.out).items()
    )
    assert min(features_of(tmp_path / "e")) == "synthetic-02-a.h5"
    assert "I/N" in cli("embed", phantom, "--shard", "5/4", "--out", tmp_path).stderr
    for number in range(2):
        nuclei_slide(tmp_path / f"in/{number}.tif", number)
    options = {"model": NUCLEI_MODEL, "views": 1, "out": tmp_path / "cells"}
    counts = [
        coverslip.detect_cells(tmp_path / "in", shard=f"{n}/3", **options).counts for n in (3, 1, 2)
    ]
    assert (
        list(map(len, counts)) == [0, 1, 2] and len(pd.read_csv(tmp_path / "cells/counts.csv")) == 2
    )


def test_an_address_where_nothing_listens_is_refused(phantom, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(coverslip.CoverslipError, match="cannot be joined"):
            coverslip.embed(
                phantom / "slides", encoder=tiny_encoder(), cluster=address, out=tmp_path
            )
