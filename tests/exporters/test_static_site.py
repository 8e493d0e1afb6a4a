"""The exported page in Chromium, served from a subdirectory of a static file server."""

import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import ExifTags, Image

import lookonce as lo
from lookonce.exporters.static_site import ORT_WEB
from lookonce.registry.cache import fetch_weights
from tests.support.chromium import PHONE, launch_chromium, open_page
from tests.support.exports import assert_same_detections, write_trained_detector
from tests.support.media import load_photo

expect = pytest.importorskip("playwright.sync_api").expect

TIMEOUT_MS = 60_000
PIXEL_TOLERANCE = 0.05
UPDATE_SERVICE_WORKER = """async () => {
  const { installing } = await (await navigator.serviceWorker.ready).update();
  return new Promise((resolve) => (installing.onstatechange = () => resolve(installing.state)));
}"""


@pytest.fixture(scope="module")
def browser(shared_data, tmp_path_factory):
    try:
        fetch_weights(ORT_WEB)
    except lo.ModelError as error:
        pytest.skip(str(error))
    camera_path = tmp_path_factory.mktemp("camera") / "camera.mjpeg"
    Image.fromarray(load_photo(width=640)[:480]).save(camera_path, "JPEG")
    with launch_chromium(camera_path) as browser:
        yield browser


@pytest.fixture
def server(tmp_path):
    """A file server for `tmp_path`, with the attributes `url` and `request_log`."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            self.server.request_log.append(f"{self.command} {self.path}")

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.request_log = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def people_path(shared_data):
    return min(shared_data.glob("stills/*/three-people*"))


def wait_until_ready(page):
    expect(page.get_by_role("button", name="Photo")).to_be_enabled(timeout=TIMEOUT_MS)
    expect(page.get_by_text("Works offline")).to_be_visible()


def download_result(page):
    with page.expect_download(timeout=TIMEOUT_MS) as download:
        page.get_by_role("button", name="Save results").click(timeout=TIMEOUT_MS)
    ((_, result),) = lo.read(download.value.path())
    return result


def detect_in_page(page, image_path):
    page.locator("input[type=file]").set_input_files(image_path)
    return download_result(page)


def write_large_rotated_jpeg(path, source_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(load_photo(source_path, 3100))).save(path, exif=exif)
    return path


def write_transparent_png(path):
    alpha = np.zeros((200, 200), np.uint8)
    alpha[:, :150] = 255
    Image.fromarray(np.dstack([load_photo(width=200), alpha])).save(path)
    return path


def test_offline_page_matches_python(browser, server, load_model, shared_data, people_path, tmp_path):
    model = load_model("yolox-nano")
    site = lo.export("yolox-nano", tmp_path / "my site")
    image_paths = [
        write_large_rotated_jpeg(tmp_path / "large.jpg", people_path),
        write_transparent_png(tmp_path / "transparent.png"),
        people_path,
        *sorted(shared_data.glob("coco-val2017/**/*.jpg"))[:3],
    ]
    (tmp_path / "broken.jpg").write_text("<html>")

    with open_page(browser, f"{server.url}/my%20site/", PHONE, permissions=["camera"]) as page:
        wait_until_ready(page)
        assert sum("ort.wasm" in request for request in server.request_log) == 1
        shutil.rmtree(site)
        page.context.set_offline(True)
        page.reload()
        wait_until_ready(page)
        server.request_log.clear()

        for path in image_paths:
            expected = model(path)
            assert_same_detections(detect_in_page(page, path), expected, PIXEL_TOLERANCE)

        low_threshold_result = model(image_paths[-1], threshold=0.03)
        assert len(low_threshold_result) > len(expected)
        page.get_by_role("slider").fill("0.03")
        expect(page.get_by_text(f"{len(low_threshold_result)} found")).to_be_visible(timeout=TIMEOUT_MS)
        assert_same_detections(download_result(page), low_threshold_result, PIXEL_TOLERANCE)
        assert page.evaluate("() => overlay.getContext('2d').getImageData(0, 0, 999, 999).data.some(Boolean)")

        page.locator("input[type=file]").set_input_files(tmp_path / "broken.jpg")
        expect(page.get_by_text("broken.jpg could not be used")).to_be_visible()

        page.get_by_role("slider").fill("0.5")
        page.get_by_role("button", name="Camera").click()
        assert download_result(page).counts() == {"person": 1}
        assert all(request.startswith("GET /my%20site/offline.js") for request in server.request_log)


def test_page_updates_only_to_complete_export(browser, server, load_model, people_path, tmp_path):
    toys_path = write_trained_detector(tmp_path / "toys.onnx")
    site = lo.export(toys_path, tmp_path / "site")
    model_path = site / "model.onnx"
    old_content = model_path.read_bytes()

    def update_service_worker(page):
        # Last-Modified has a resolution of one second, so the server would report a newer file as unchanged.
        modified_time = (site / "offline.js").stat().st_mtime + len(server.request_log)
        for path in site.iterdir():
            os.utime(path, (modified_time, modified_time))
        return page.evaluate(UPDATE_SERVICE_WORKER)

    with open_page(browser, f"{server.url}/site/", allowed_errors="Content Security Policy") as page:
        wait_until_ready(page)
        assert_same_detections(detect_in_page(page, people_path), lo.load(toys_path)(people_path), PIXEL_TOLERANCE)
        expect(page.locator("#counts")).to_contain_text("<b>cube</b>")

        # "localhost" is the same test server under a different origin, which the page's policy must block.
        cross_origin_url = f"http://localhost:{server.server_port}/leak"
        fetch_script = f"async () => fetch('{cross_origin_url}', {{mode: 'no-cors'}}).catch(() => 'blocked')"
        assert page.evaluate(fetch_script) == "blocked"
        assert page.workers[0].evaluate(fetch_script) == "blocked"
        assert "GET /leak" not in server.request_log

        lo.export(load_model("yunet"), site)
        new_content = model_path.read_bytes()
        model_path.write_bytes(old_content)  # As if the upload were incomplete.
        assert update_service_worker(page) == "redundant"
        assert page.title() == "toys"

        model_path.write_bytes(new_content)
        assert update_service_worker(page) == "installed"
        expect(page).to_have_title("yunet", timeout=TIMEOUT_MS)
        wait_until_ready(page)
        result = detect_in_page(page, people_path)
        assert len(result) > 1
        assert_same_detections(result, load_model("yunet")(people_path), PIXEL_TOLERANCE)
        assert page.evaluate("async () => (await caches.keys()).length") == 1

    license_text = (site / "licences.txt").read_text("utf-8")
    for phrase in ("Shiqi Yu", "Microsoft Corporation", "Permission is hereby", "Eigen"):
        assert phrase in license_text
