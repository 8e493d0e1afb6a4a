"""The Train page in Chromium."""

import os

import psutil
import pytest

import lookonce as lo
from lookonce.datasets.loader import load_dataset
from tests.support.app_server import run_server
from tests.support.chromium import PHONE, launch_chromium, open_page
from tests.support.paths import REPOSITORY_ROOT
from tests.support.server_training import wait_for_run
from tests.support.shape_datasets import write_classification_dataset, write_coco_dataset

expect = pytest.importorskip("playwright.sync_api").expect
TRAINING_TIMEOUT_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


def test_run_survives_reload_and_stop_keeps_model(browser, tmp_path):
    pytest.importorskip("timm")
    data_path = write_classification_dataset(tmp_path / "toys")
    (data_path / "disc").rename(data_path / "<i>disc")
    original_names = [sample.name for sample in load_dataset(data_path).samples]
    with run_server(data_path) as server, open_page(browser, f"{server.url}/#train", PHONE) as page:
        expect(page.locator(".classes")).to_contain_text("<i>disc")
        page.get_by_role("button", name="15 min").click()
        page.get_by_role("button", name="Start training").click()
        wait_for_run(server, lambda run: run["losses"])
        assert server.send_request("POST", "/train/run", {"task": "classify"}).status == 409

        page.reload()
        expect(page.get_by_text("Learning", exact=True)).to_be_visible()
        expect(page.locator(".heading")).to_contain_text(" left")
        expect(page.locator(".plot i").first).to_be_visible()
        expect(page.get_by_role("button", name="Start training")).to_be_disabled()

        page.get_by_role("button", name="Stop").click()
        expect(page.get_by_text("Training was stopped")).to_be_visible(timeout=TRAINING_TIMEOUT_MS)
        result_panel = page.locator(".result")
        expect(result_panel).to_contain_text("toys-1 scores")
        expect(result_panel.get_by_role("link", name="Use live")).to_have_attribute("href", "#live?model=toys-1")
        assert page.evaluate("() => document.querySelector('main').scrollWidth") <= PHONE["viewport"]["width"]
        page.goto(server.url + result_panel.get_by_role("link", name="Report").get_attribute("href"))
        expect(page.get_by_role("heading", name="Training samples")).to_be_visible()

        assert server.send_request("GET", "/models/toys-1").json["classes"] == ["<i>disc", "bar"]
        assert not any("libtorch" in mapping.path for mapping in psutil.Process(server.process.pid).memory_maps())
    assert [sample.name for sample in load_dataset(data_path).samples] == original_names
    assert lo.load(data_path / ".lookonce-models/toys-1").classes == ("<i>disc", "bar")


def test_missing_torch_shows_install_command(browser, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(REPOSITORY_ROOT / "src")])}
    data_path = write_coco_dataset(tmp_path / "data")
    with run_server(data_path, env=environment) as server, open_page(browser, f"{server.url}/#train") as page:
        expect(page.get_by_text('pip install "lookonce[train]"')).to_be_visible()
        expect(page.get_by_role("button", name="Start training")).to_be_disabled()
        server.send_request("POST", "/train/run", {"task": "detect"})
        alert = page.get_by_role("alert").filter(has_text="Training needs torch")
        expect(alert).to_be_visible(timeout=TRAINING_TIMEOUT_MS)
