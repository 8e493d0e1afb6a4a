"""Drives the system's Chromium with Playwright.

with run_server(directory) as server, launch_chromium() as browser, open_page(browser, server.url) as page:
    page.get_by_role("button", name="Accept").click()
"""

import re
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import cv2
import pytest

DESKTOP = {"viewport": {"width": 1360, "height": 850}}
PHONE = {"viewport": {"width": 390, "height": 844}, "device_scale_factor": 2, "is_mobile": True, "has_touch": True}


def write_camera_file(path, images, fps=30):
    """Write RGB `images`, whose width and height must be even, to a .y4m file for `launch_chromium`."""
    height, width = images[0].shape[:2]
    header = f"YUV4MPEG2 W{width} H{height} F{fps}:1 Ip A1:1 C420jpeg\n".encode()
    frames = [b"FRAME\n" + cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420).tobytes() for image in images]
    path.write_bytes(header + b"".join(frames))
    return path


def get_chromium_flags(camera_path=None):
    """Return flags that restrict Chromium to loopback, and that play `camera_path` as its camera."""
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost", "--disable-gpu"]
    if camera_path:
        flags += ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={camera_path}"]
    return flags


@contextmanager
def launch_chromium(camera_path=None):
    """Yield a browser, or skip the test. `camera_path` is a .y4m or .mjpeg file that loops as the camera."""
    playwright = pytest.importorskip("playwright.sync_api")
    executable = shutil.which("chromium")
    if not executable:
        pytest.skip("needs Chromium")
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=executable, args=get_chromium_flags(camera_path)) as browser,
    ):
        yield browser


@contextmanager
def open_page(browser, url, device=DESKTOP, allowed_errors=None, **context_options):
    """Yield a page at `url`. The test fails if the page logs an error or requests another origin.

    Args:
        browser: From `launch_chromium`.
        url: The URL to open.
        device: `DESKTOP` or `PHONE`.
        allowed_errors: A regular expression for the errors that the test expects.
        **context_options: Passed to Playwright's `new_context`, such as `color_scheme` and `permissions`.
    """
    errors = []

    def check_request(request):
        is_inline = request.url.startswith(("blob:", "data:"))
        if not is_inline and urlsplit(request.url).netloc != urlsplit(url).netloc:
            errors.append(f"cross-origin request to {request.url}")

    def check_console_message(message):
        if message.type == "error":
            errors.append(message.text)

    with browser.new_context(**device | context_options) as context:
        context.on("request", check_request)
        context.on("console", check_console_message)
        context.on("weberror", lambda error: errors.append(str(error.error.stack or error.error)))
        page = context.new_page()
        try:
            page.goto(url)
            yield page
        finally:
            for error in errors:
                print(error)
    unexpected_errors = [error for error in errors if not (allowed_errors and re.search(allowed_errors, error))]
    assert not unexpected_errors, errors
