"""The Live page in Chromium, with a video file as the camera."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from lookonce.geometry.masks import Mask
from lookonce.io.jsonl import encode_result_line
from lookonce.visualization.annotator import get_row_color
from tests.support.app_server import run_server
from tests.support.chromium import PHONE, launch_chromium, open_page, write_camera_file
from tests.support.media import write_video
from tests.support.server_inputs import SAMPLE_JPEG, make_face_strip

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

PIXELS_PER_FRAME = 4


def make_moving_face_frames(frame_count):
    """Return 320x240 frames in which one face moves right by `PIXELS_PER_FRAME`."""
    face = make_face_strip(1)
    offsets = [index * PIXELS_PER_FRAME for index in range(frame_count)]
    return [np.pad(face, ((0, 112), (offset, 192 - offset), (0, 0))) for offset in offsets]


@pytest.fixture(scope="module")
def live_server(load_model):
    """Separate from `server`, whose tests expect no leftover uploads."""
    for name in ("yolox-nano", "yunet", "face-mesh-v2"):
        load_model(name)
    with run_server(env=os.environ | {"LOOKONCE_OFFLINE": "1"}) as running_server:
        yield running_server


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    frames = make_moving_face_frames(40)
    camera_path = write_camera_file(tmp_path_factory.mktemp("camera") / "camera.y4m", frames + frames[::-1])
    with launch_chromium(camera_path) as chromium:
        yield chromium


def wait_for_rendered_result(page, condition):
    """Wait for a result for which the JavaScript `condition` holds. `since` is set for a frame from the camera."""
    page.evaluate(
        f"""() => new Promise((resolve, reject) => {{
          setTimeout(() => reject(document.body.innerText), 30000);
          document.addEventListener("shown", ({{ detail: {{ line, since }} }}) => ({condition}) && resolve());
        }})"""
    )


def download_results(page, suffix):
    page.get_by_label("Download").click()
    with page.expect_download() as download_info:
        page.locator(".menu button", has=page.get_by_text(suffix, exact=True)).click()
    return download_info.value


def test_sliders_change_result_and_downloads(live_server, browser, load_model):
    expected = load_model("yolox-nano", threshold=0.1, iou=0.9, size=320)(lo.SAMPLE)
    with open_page(browser, f"{live_server.url}/#live?model=yolox-nano") as page:
        expect(page.locator(".chip")).to_have_text("person1")
        page.get_by_label("Threshold", exact=True).fill("0.99")
        expect(page.locator(".counts")).to_contain_text("Nothing")
        for label, value in {"Threshold": "0.1", "Overlap": "0.9", "Input size": "320"}.items():
            page.get_by_label(label, exact=True).fill(value)
        page.get_by_label("Show the stages").check()
        expect(page.locator(".stages [name=kept] b")).to_have_text(str(len(expected)))
        assert [result for _, result in lo.read(download_results(page, ".jsonl").path())] == [expected]
        image_download = download_results(page, ".jpg")
        assert image_download.suggested_filename == "sample-found.jpg"
        assert Image.open(image_download.path()).size == (512, 512)


def test_heic_image_is_upright_and_its_name_is_escaped(live_server, browser, shared_data, tmp_path):
    path = shutil.copy(
        shared_data / "awkward-media/pillow-heif/arrow.heic", tmp_path / "<img src=x onerror=alert(1)>.heic"
    )
    with open_page(browser, f"{live_server.url}/#live?model=yunet") as page:
        expect(page.locator(".chip")).to_have_text("face1")
        page.set_input_files("input[type=file]", path)
        expect(page.locator(".pace")).to_contain_text("3024 \N{MULTIPLICATION SIGN} 4032")
        expect(page.locator(".transport .name")).to_have_text(path.name)
        canvas_box = page.locator("canvas").bounding_box()
        assert canvas_box["width"] / canvas_box["height"] == pytest.approx(0.75, abs=0.01)


def test_truncated_image_shows_error(live_server, browser, tmp_path):
    path = tmp_path / "broken.jpg"
    path.write_bytes(SAMPLE_JPEG[:5000])
    with open_page(browser, f"{live_server.url}/#live?model=yunet", allowed_errors="400") as page:
        expect(page.locator(".chip")).to_have_text("face1")
        page.set_input_files("input[type=file]", path)
        expect(page.locator(".message")).to_contain_text("broken.jpg: the image is damaged or truncated")


def test_paused_video_downloads_every_frame(live_server, browser, tmp_path):
    # No browser can decode this codec.
    video_path = write_video(tmp_path / "clip.avi", make_moving_face_frames(12), rate=2, codec="mpeg4")
    with open_page(browser, f"{live_server.url}/#live?model=yunet") as page:
        page.set_input_files("input[type=file]", video_path)
        wait_for_rendered_result(page, "line.frame > 0")
        page.get_by_label("Pause").click()
        expect(page.locator(".pace")).to_contain_text(re.compile(r"frame \d\b"))
        downloaded = list(lo.read(download_results(page, ".jsonl").path()))
    assert len(downloaded) == 12
    assert [result for _, result in downloaded] == [result for _, result in lo.watch(video_path, "yunet")]
    assert {(frame.source, frame.path) for frame, _ in downloaded} == {("clip.avi", None)}


def test_camera_result_is_drawn_on_its_own_frame(live_server, browser):
    # For 20 results, this returns the left edge of the face on the canvas, and the left edge of the predicted box.
    script = """() => new Promise((resolve) => {
      const edgePairs = [];
      document.addEventListener("shown", ({ detail: { line, since }, target }) => {
        if (!since || !line.found.length) return;
        const canvas = target.querySelector("canvas");
        const scale = canvas.width / line.width;
        const pixelRow = canvas.getContext("2d").getImageData(0, 120 * scale, canvas.width, 1).data;
        const imageEdge = pixelRow.findIndex((value, index) => index % 4 == 0 && value > 30) / 4 / scale;
        edgePairs.push([imageEdge, line.found[0].box[0]]);
        if (edgePairs.length == 20) resolve(edgePairs);
      });
    })"""
    with open_page(browser, f"{live_server.url}/#live?model=yunet", permissions=["camera"]) as page:
        page.get_by_role("button", name="Camera").click()
        wait_for_rendered_result(page, "since")
        page.get_by_label("Mirror the view").click()
        image_edges, box_edges = np.array(page.evaluate(script), float).T
        assert np.ptp(image_edges) > 40
        assert np.ptp(box_edges - image_edges) < PIXELS_PER_FRAME
        expect(page.locator(".pace")).to_contain_text("fps")
        page.get_by_label("Threshold", exact=True).fill("1")
        wait_for_rendered_result(page, "!line.found.length")
        assert download_results(page, ".csv").path().read_text("utf-8-sig").count("\ncamera,") >= 20


def test_phone_shows_face_attributes_without_overflow(browser, load_model):
    load_model("face-mesh-v2")
    with run_server("--phone", "--host", "127.0.0.1") as server:
        url = f"{server.printed_url}#live?model=face-mesh-v2"
        with open_page(browser, url, PHONE, permissions=["camera"], ignore_https_errors=True) as page:
            assert "token" not in page.url
            page.get_by_role("button", name="Camera").tap()
            wait_for_rendered_result(page, "since && line.found.length")
            expect(page.locator(".subject")).to_contain_text(re.compile(r"face #\d.*yaw"))
            expect(page.locator(".bar")).to_have_count(51)
            expect(page.get_by_label("Input size")).to_be_disabled()
            expect(page.locator(".side")).to_contain_text("its network takes 128 only")
            assert page.evaluate("() => document.querySelector('main').scrollWidth") == PHONE["viewport"]["width"]


def test_unavailable_model_and_camera_show_errors(live_server, browser):
    with open_page(browser, f"{live_server.url}/#live?model=yolox-s", allowed_errors="424", permissions=[]) as page:
        expect(page.locator(".message")).to_contain_text(re.compile("could not be loaded.*LOOKONCE_OFFLINE", re.DOTALL))
        page.get_by_label("Model").select_option("yunet")
        expect(page.locator(".chip")).to_have_text("face1")
        page.get_by_role("button", name="Camera").click()
        expect(page.locator(".message")).to_contain_text("The camera is not available")


def test_late_response_does_not_undo_navigation(live_server, browser):
    with open_page(browser, f"{live_server.url}/#train") as page:
        delayed_routes = []
        page.route("**/models", lambda route: delayed_routes.append(route))
        with page.expect_request("**/models"):
            page.get_by_role("link", name="Live").click()
        page.get_by_role("link", name="Label").click()
        expect(page.locator(".page.label")).to_contain_text("lookonce serve my-pictures/")
        with page.expect_request_finished(lambda request: request.url.endswith("/models")):
            delayed_routes[0].continue_()
        expect(page).to_have_url(f"{live_server.url}/#label")
        expect(page.locator(".page.label")).to_be_visible()


def test_page_reconnects_after_server_restart(browser, load_model):
    load_model("yunet")
    with (
        run_server() as server,
        open_page(browser, f"{server.url}/#live?model=yunet", allowed_errors="ERR_|WebSocket") as page,
    ):
        expect(page.locator(".chip")).to_have_text("face1")
        server.process.terminate()
        expect(page.get_by_role("alert")).to_contain_text("not answering")
        server.process.wait()
        with run_server(port=server.port):
            expect(page.locator(".chip")).to_have_text("face1")
            expect(page.get_by_role("alert")).to_be_hidden()


def test_overlay_masks_and_colors_equal_python(live_server, browser):
    # For each row, this returns its color, and its rasterized mask as a string of zeros and ones.
    script = """async (line) => {
      const { colourOf, maskPaths } = await import("/static/overlay.js");
      return line.found.map((row) => {
        const context = new OffscreenCanvas(line.width, line.height).getContext("2d");
        if (row.mask) context.fill(maskPaths(row.mask).area);
        const { data } = context.getImageData(0, 0, line.width, line.height);
        const alphas = data.filter((_, index) => index % 4 == 3);
        return [colourOf(line, row), alphas.map((alpha) => alpha / 255).join("")];
      });
    }"""
    rng = np.random.default_rng(0)
    dense_masks = [rng.random((90, 40)) < density for density in (0, 0.001, 0.5, 0.999, 1)]
    result = lo.Found(
        width=40,
        height=90,
        names=["e", "d", "c", "b", "a", "constructor", "célula", "person"],
        scores=[1] * 8,
        boxes=[[1, 1, 9, 9]] * 8,
        masks=[*map(Mask.from_array, dense_masks), None, None, None],
    )
    with open_page(browser, f"{live_server.url}/#train") as page:
        rendered_rows = page.evaluate(script, json.loads(encode_result_line(lo.Frame(""), result)))
    assert [color for color, _ in rendered_rows] == [f"#{bytes(get_row_color(row)).hex()}" for row in result]
    expected_masks = ["".join(map(str, mask.ravel().astype(int))) for mask in dense_masks]
    assert [mask for _, mask in rendered_rows[: len(dense_masks)]] == expected_masks
