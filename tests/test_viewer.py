import http.client
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from builders import cli, open_viewer

import coverslip


def test_open_zoom_toggle_and_jump(browser, demo):
    with open_viewer(browser, demo) as page:
        assert page.locator("#slides li").count() == 36
        page.select_option("#maps", label="tls: logistic on resnet18")
        rows = pd.read_csv(demo / "predictions.csv").query("model == 'logistic'")
        worst = rows.loc[(rows["prob_present"] - (rows["label"] == "present")).abs().idxmax()]
        assert page.inner_text("#slides li >> nth=0").startswith(worst["sample"])
        page.select_option("#maps", label="tls: abmil on resnet18")
        page.fill("#search", "synthetic-01-a")
        page.click("#slides li:visible button")
        page.wait_for_selector("#name:has-text('synthetic-01-a')")
        page.wait_for_selector("path.outline")

        whole = page.shot()
        for key, layer in (("h", ".heat img"), ("t", ".tissue img"), ("a", "path.outline")):
            before, shown = page.shot(), page.locator(layer).count() > 0
            page.keyboard.press(key)
            page.wait_for_selector(layer, state="detached" if shown else "attached")
            assert np.mean(page.shot() != before) > 0.001
        zoom, bar = page.evaluate("map.getZoom()"), page.locator(".scale")
        microns = float(bar.inner_text().removesuffix(" µm"))
        assert microns / bar.bounding_box()["width"] == pytest.approx(0.5 * 2 ** (14 - zoom), 0.01)
        page.keyboard.press("+")
        page.wait_for_timeout(500)
        assert page.evaluate("map.getZoom()") == zoom + 1 and np.mean(page.shot() != whole) > 0.5

        tiles = pd.read_csv(demo / "heatmaps/tls/resnet18-abmil/synthetic-01-a.csv")
        page.click("#top button >> nth=0")
        page.wait_for_timeout(1000)
        top, centre = tiles.loc[tiles["evidence"].idxmax()], page.evaluate("map.getCenter()")
        assert (centre["lng"], centre["lat"]) == pytest.approx(
            (top["x"] + 128, top["y"] + 128), abs=1
        )
        assert page.evaluate("map.getZoom()") == 14

        page.fill("#search", "")
        page.click("#slides button >> nth=0")
        names = [text.split("labelled")[0] for text in page.locator("li").all_text_contents()]
        for key, place in (("j", 1), ("j", 2), ("k", 1)):
            page.keyboard.press(key)
            page.wait_for_selector(f"#name:has-text('{names[place]}')")


def test_the_viewer_serves_only_its_own_run_to_this_computer(demo):
    with coverslip.view(demo) as viewer:
        assert viewer.server_address[0] == "127.0.0.1"

        def status(path, host="localhost"):
            connection = http.client.HTTPConnection("127.0.0.1", viewer.server_port)
            connection.request("GET", path, headers={"Host": host})
            return connection.getresponse().status

        assert [status("/"), status("/tile/35/0/1/1"), status("/index", "127.0.0.1:9")] == [200] * 3
        assert {status("/index", host) for host in ("other.invalid", "localhost.invalid", "")} == {
            403
        }
        others = "/tile/36/0/0/0", "/tile/-1/0/0/0", "/study.toml", "/../study.toml", "/view.json"
        assert set(map(status, others)) == {404}


def test_a_moved_run_finds_its_slides_and_keeps_text_as_text(browser, demo, tmp_path):
    run = shutil.copytree(demo, tmp_path / "run", ignore=shutil.ignore_patterns("slides"))
    atlas = json.loads((run / "view.json").read_text())
    for case in atlas["maps"][0]["cases"].values():
        case["truth"] = "<img src=x>"
    (run / "view.json").write_text(json.dumps(atlas))
    with open_viewer(browser, run) as page:
        assert "Give --slides" in page.inner_text("#notice") and page.shot().std() > 10
        assert "<img src=x>" in page.inner_text("#call") and not page.locator("nav img").count()
    with open_viewer(browser, run, slides=demo / "phantom/slides") as page:
        assert not page.inner_text("#notice")
    done = cli("view", tmp_path)
    assert done.exit_code == 2 and "holds no maps" in done.stderr
