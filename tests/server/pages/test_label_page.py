"""The Label page in Chromium. Each test is one user's session, because starting a server and a page is slow."""

import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

import lookonce as lo
from lookonce.datasets.loader import load_dataset
from tests.support.annotation import load_class_names, read_original_files, write_images, write_yolo_dataset
from tests.support.app_server import run_server
from tests.support.chromium import PHONE, launch_chromium, open_page
from tests.support.command import run_command
from tests.support.server_inputs import TRAINED_MODEL_DIRECTORY

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)
INFERENCE_TIMEOUT_MS = 120_000
HTML_LIKE_NAME = "<img src=x onerror=alert(1)> & é"


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


def to_screen_point(page, x, y):
    """Convert image coordinates to viewport coordinates."""
    return page.locator(".holder img").evaluate(
        """async (image, [x, y]) => {
            for (const frame of [1, 2]) await new Promise(requestAnimationFrame); // One for input, one for rendering.
            const { left, top, width, height } = image.getBoundingClientRect();
            return [left + (x * width) / image.naturalWidth, top + (y * height) / image.naturalHeight];
        }""",
        [x, y],
    )


def drag_mouse(page, start_point, end_point):
    page.mouse.move(*to_screen_point(page, *start_point))
    page.mouse.down()
    page.mouse.move(*to_screen_point(page, *end_point), steps=2)
    page.mouse.up()


def click_points(page, *points):
    for point in points:
        page.mouse.click(*to_screen_point(page, *point))


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def wait_for_image(page, key):
    expect(page.locator(".holder img")).to_have_attribute("alt", key)


def wait_until_saved(page, label_count):
    expect(page.locator(".labels .line")).to_have_count(label_count, timeout=INFERENCE_TIMEOUT_MS)
    expect(page.locator(".saving")).to_have_text("Saved")


def add_class(page, name):
    page.get_by_label("Find or add a class").fill(name)
    press_keys(page, "Enter")
    # Only the layer with drawing tools selects the new class.
    selector = ".classes [aria-current]" if page.locator(".tools").count() else ".classes"
    expect(page.locator(selector)).to_contain_text(name)


def approx_pixels(values):
    return pytest.approx(np.array(values, float), abs=0.3, nan_ok=True)


def load_first_annotations(path):
    return load_dataset(path).samples[0].annotations


def draw_box_with_undo_and_redo(page):
    drag_mouse(page, (10, 10), (30, 20))
    page.get_by_label("Name the first class").fill(HTML_LIKE_NAME)
    press_keys(page, "Enter")
    wait_until_saved(page, 1)
    drag_mouse(page, (30, 20), (70, 25))  # Drags a corner beyond the image's edge.
    press_keys(page, "v")
    drag_mouse(page, (20, 15), (15, 17))
    press_keys(page, "Control+z", "Control+z", "Control+y", "Control+Shift+z", "Shift+ArrowDown")


def draw_oriented_box_and_polygon(page):
    add_class(page, "ship")
    press_keys(page, "+", "o")
    drag_mouse(page, (20, 30), (40, 30))
    drag_mouse(page, (30, 34), (30, 36))
    press_keys(page, "f", *"]]][[[", "p")
    click_points(page, (2, 40), (12, 40), (12, 46), (7, 47), (2, 46), (2, 40))
    drag_mouse(page, (7, 40), (7, 36))  # Inserts a vertex at the midpoint of an edge.
    click_points(page, (7, 47))
    press_keys(page, "Delete")


def draw_keypoints(page):
    add_class(page, "mouse")
    press_keys(page, "l")
    click_points(page, (50, 35))
    page.locator("dialog textarea").first.fill("nose\nleft_ear\nright_ear\ntail")
    get_button(page, "Use these").click()
    expect(page.locator(".hint")).to_contain_text("left_ear")
    click_points(page, (55, 40))
    press_keys(page, "h", "s")
    click_points(page, (58, 44))
    drag_mouse(page, (50, 35), (51, 36))


def test_labels_from_every_tool_convert_to_coco(browser, tmp_path):
    directory = write_images(tmp_path / "photos", 3)
    html_like_key = f"{HTML_LIKE_NAME}#?.jpg"
    (directory / "2.jpg").rename(directory / html_like_key)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (48, 64)).save(directory / "0.jpg", exif=exif)
    (directory / "1b.jpg").write_bytes((directory / "1.jpg").read_bytes()[:900])
    original_files = read_original_files(directory)

    with run_server(directory) as server, open_page(browser, server.url, allowed_errors="400") as page:
        wait_for_image(page, "0.jpg")
        draw_box_with_undo_and_redo(page)
        draw_oriented_box_and_polygon(page)
        draw_keypoints(page)
        wait_until_saved(page, 4)

        press_keys(page, "ArrowRight")
        wait_for_image(page, "1.jpg")
        press_keys(page, "e")
        expect(page.locator(".cover")).to_contain_text("1b.jpg: the image is damaged")
        page.get_by_label("Show").select_option("unseen")
        expect(page.locator(".pictures .line")).to_have_text(["1b.jpg", html_like_key])
        press_keys(page, "n")
        wait_for_image(page, html_like_key)
        wait_until_saved(page, 0)
        assert page.locator("main img").count() == 1

    output_directory = tmp_path / "converted"
    run_command("data", "convert", directory, "--to", "coco", "-o", output_directory, check=True)
    expected_names = {"images/0.jpg": [HTML_LIKE_NAME, "ship", "ship", "mouse"], "images/1.jpg": []}
    assert load_class_names(output_directory) == expected_names
    dataset = load_dataset(output_directory)
    box_row, oriented_row, polygon_row, keypoint_row = dataset.samples[0].annotations
    assert box_row.box == approx_pixels([5, 13, 59, 28])
    assert oriented_row.corners == approx_pixels([[20, 26], [40, 26], [40, 36], [20, 36]])
    assert polygon_row["polygons"][0] == approx_pixels([[2, 40], [7, 36], [12, 40], [12, 46], [2, 46]])
    assert keypoint_row.points == approx_pixels([[51, 36], [55, 40], [np.nan, np.nan], [58, 44]])
    assert keypoint_row.point_scores.tolist() == [1, 0.5, 0, 1]
    assert dataset.skeletons["mouse"].pairs == ((1, 2),)
    assert read_original_files(directory) == original_files


def test_conflicting_tab_and_server_restart_lose_no_edits(browser, tmp_path):
    write_yolo_dataset(tmp_path)
    with run_server(tmp_path) as server, open_page(browser, server.url, allowed_errors="409|ERR_") as page:
        stale_page = page.context.new_page()
        stale_page.route("**/label/changes*", lambda route: None)  # It gets no updates, like a suspended tab.
        stale_page.goto(server.url)
        wait_for_image(stale_page, "images/0.jpg")
        for tab, box_end, expected_status in ((page, 8, "Saved"), (stale_page, 12, "Not saved")):
            tab.bring_to_front()
            wait_for_image(tab, "images/0.jpg")
            drag_mouse(tab, (2, 2), (box_end, box_end))
            expect(tab.locator(".saving")).to_have_text(expected_status)
        assert load_first_annotations(tmp_path).boxes[1:, 2] == approx_pixels([8])
        get_button(stale_page, "Keep both").click()
        wait_until_saved(stale_page, 3)
        stale_page.close()
        wait_until_saved(page, 3)

        server.process.kill()
        server.process.wait()
        assert load_first_annotations(tmp_path).boxes[1:, 2] == approx_pixels([8, 12])
        drag_mouse(page, (50, 2), (60, 8))
        expect(page.locator(".saving")).to_have_text("Not saved")
        drag_mouse(page, (50, 40), (60, 45))
        with run_server(tmp_path, port=server.port):
            wait_until_saved(page, 5)
            page.close()  # Stopping the server would fail the page's pending requests.
    assert len(load_first_annotations(tmp_path)) == 5


def test_proposals_become_labels_only_when_accepted(browser, load_model, tmp_path):
    expected = load_model("yolox-nano", threshold=0.4)(lo.SAMPLE)
    shutil.copy(lo.SAMPLE, tmp_path / "a.jpg")
    shutil.copy(lo.SAMPLE, tmp_path / "b.jpg")
    Image.new("RGB", (64, 64)).save(tmp_path / "c.png")
    with run_server(tmp_path) as server, open_page(browser, f"{server.url}/#label?model=yolox-nano") as page:
        wait_for_image(page, "a.jpg")
        press_keys(page, "g")
        wait_until_saved(page, len(expected))
        expect(page.locator(".labels")).to_contain_text("model-labelled by yolox-nano")
        get_button(page, "All unseen").click()
        expect(page.locator(".dot.proposed")).to_have_count(3, timeout=INFERENCE_TIMEOUT_MS)
        with pytest.raises(lo.SourceError, match="no image is labeled yet"):
            load_dataset(tmp_path)

        page.keyboard.down("Enter")
        wait_for_image(page, "b.jpg")
        page.keyboard.down("Enter")  # A key repeat must not accept the next image.
        page.keyboard.up("Enter")
        wait_until_saved(page, len(expected))
        press_keys(page, "ArrowRight")
        wait_for_image(page, "c.png")
        get_button(page, "Nothing here").click()
        wait_until_saved(page, 0)
        get_button(page, "Drop waiting proposals…").click()
        get_button(page, "Drop them").click()
        expect(page.locator(".dot.unseen")).to_have_count(1)
    assert load_class_names(tmp_path) == {"a.jpg": expected.names.tolist(), "c.png": []}
    assert load_first_annotations(tmp_path).boxes == approx_pixels(expected.boxes)


def test_trained_classifier_proposes_labels_from_train_page(browser, tmp_path):
    write_images(tmp_path, 2)
    model_directory = shutil.copytree(TRAINED_MODEL_DIRECTORY, tmp_path / ".lookonce-models/it's-1")
    expected_class = lo.load(model_directory)(tmp_path / "0.jpg")[0].name
    with run_server(tmp_path) as server, open_page(browser, f"{server.url}/#train") as page:
        page.get_by_role("link", name="Propose labels").click()
        wait_for_image(page, "0.jpg")
        get_button(page, "All unseen").click()
        expect(page.locator(".labels")).to_contain_text("model-labelled", timeout=INFERENCE_TIMEOUT_MS)
        get_button(page, "Accept all").click()
        wait_for_image(page, "1.jpg")
        wait_until_saved(page, 1)
    assert load_class_names(tmp_path) == {"0.jpg": [expected_class]}


def test_box_and_click_prompts_propose_outline(browser, load_model, tmp_path):
    load_model("sam-vit-b")
    shutil.copy(lo.SAMPLE, tmp_path / "a.jpg")
    helmet_box = [278, 343, 505, 511]
    with run_server(tmp_path) as server, open_page(browser, server.url) as page:
        wait_for_image(page, "a.jpg")
        add_class(page, "helmet")
        press_keys(page, "m")
        page.get_by_label("Model that outlines").select_option("sam-vit-b")
        drag_mouse(page, helmet_box[:2], helmet_box[2:])
        wait_until_saved(page, 1)
        click_points(page, (400, 400))
        expect(get_button(page, "Keep it")).to_be_visible(timeout=INFERENCE_TIMEOUT_MS)
        expect(page.locator(".title")).to_contain_text("Proposals waiting")
        press_keys(page, "Enter")
        wait_until_saved(page, 1)
    (row,) = load_first_annotations(tmp_path)
    assert row["proposed_by"] == "sam-vit-b"
    assert row.box == pytest.approx(helmet_box, abs=12)


def test_touch_input_zooms_draws_and_sets_classes(browser, tmp_path):
    with run_server(write_yolo_dataset(tmp_path)) as server, open_page(browser, server.url, PHONE) as page:
        devtools = page.context.new_cdp_session(page)

        def drag_fingers(start_points, end_points):
            for event_type, points in (("touchStart", start_points), ("touchMove", end_points), ("touchEnd", [])):
                touch_points = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(points)]
                devtools.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})

        wait_for_image(page, "images/0.jpg")
        assert page.locator("main").evaluate("(main) => main.scrollWidth <= main.clientWidth")
        left_point = to_screen_point(page, 24, 24)
        right_point = to_screen_point(page, 40, 24)
        drag_fingers([left_point, right_point], [to_screen_point(page, 16, 24), to_screen_point(page, 48, 24)])
        zoomed_distance = to_screen_point(page, 40, 24)[0] - to_screen_point(page, 24, 24)[0]
        assert zoomed_distance == pytest.approx(2 * (right_point[0] - left_point[0]), rel=0.02)

        drag_fingers([to_screen_point(page, 20, 20)], [to_screen_point(page, 30, 28)])
        wait_until_saved(page, 2)
        get_button(page, "bird").tap()
        wait_until_saved(page, 2)

        get_button(page, "Whole picture").tap()
        expect(page.locator(".hint")).to_have_text("Choose this picture's class.")
        add_class(page, "day")
        get_button(page, "day").tap()
        wait_for_image(page, "images/1.jpg")
        wait_until_saved(page, 0)
    row = load_first_annotations(tmp_path)[1]
    assert row.name == "bird"
    assert row.box == approx_pixels([20, 20, 30, 28])
    assert load_class_names(tmp_path, annotation_type="class") == {"images/0.jpg": ["day"]}


def test_long_image_list_is_virtualized_and_keyboard_accessible(browser, tmp_path):
    image_count = 1200
    image_file = (write_images(tmp_path, 1) / "0.jpg").read_bytes()
    for index in range(image_count):
        (tmp_path / f"{index}.jpg").write_bytes(image_file)
    document = {
        "images": [{"id": index, "file_name": f"{index}.jpg"} for index in range(image_count)],
        "annotations": [{"image_id": image_count - 1, "category_id": 1, "bbox": [1, 1, 9, 9]}],
        "categories": [],
    }
    (tmp_path / "labels.json").write_text(json.dumps(document))
    with run_server(tmp_path) as server, open_page(browser, server.url) as page:
        expect(page.locator(".title")).to_contain_text("1 / 1,200")
        assert page.locator(".pictures .line").count() < 50
        expect(page.get_by_label("Show")).to_be_enabled()
        page.get_by_label("Find by name").focus()
        press_keys(page, "Tab", "ArrowDown")
        wait_for_image(page, "1.jpg")
        press_keys(page, "Tab")
        expect(get_button(page, "Select")).to_be_focused()
        page.get_by_label("Show").focus()
        press_keys(page, "ArrowDown", "ArrowDown", "ArrowDown")
        expect(page.get_by_label("Show")).to_have_value("labelled")
        wait_for_image(page, "1199.jpg")
        wait_until_saved(page, 1)
