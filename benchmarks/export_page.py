"""Compare an exported web page with Python on the same images. Chromium is offline after the page's first load.

python benchmarks/export_page.py MODEL IMAGE...
"""

import shutil
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from arguments import create_parser
from measurement import time_call
from playwright.sync_api import expect, sync_playwright

import lookonce as lo

LOAD_TIMEOUT_MS = 120_000


class SilentRequestHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def predict_in_browser(page_directory, image_paths):
    """Yield the result of each image, and the milliseconds that the page reports for it."""
    handler = partial(SilentRequestHandler, directory=page_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        expect(page.get_by_text("Works offline")).to_be_visible(timeout=LOAD_TIMEOUT_MS)
        server.shutdown()
        page.context.set_offline(True)
        page.reload()
        expect(page.get_by_role("button", name="Photo")).to_be_enabled(timeout=LOAD_TIMEOUT_MS)
        for path in image_paths:
            page.locator("input[type=file]").set_input_files(path)
            with page.expect_download() as download:
                page.get_by_role("button", name="Save results").click()
            _, result = next(lo.read(download.value.path()))
            yield result, int(page.locator("#speed").inner_text().split()[0])


def main():
    parser = create_parser(__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("images", nargs="+", metavar="IMAGE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        page_directory = lo.export(arguments.model, directory)
        page_results, page_ms = zip(*predict_in_browser(page_directory, arguments.images), strict=True)
    model = lo.load(arguments.model)
    python_ms = []
    box_errors = []
    score_errors = []
    match_count = 0
    for path, page_result in zip(arguments.images, page_results, strict=True):
        result, seconds = time_call(model, path)
        python_ms.append(1000 * seconds)
        if page_result.names.tolist() == result.names.tolist():
            match_count += 1
            box_errors += np.abs(page_result.boxes - result.boxes).ravel().tolist()
            score_errors += np.abs(page_result.scores - result.scores).tolist()
    print(
        f"{model.name}: the same rows on {match_count} of {len(arguments.images)} images (target: all),"
        f" {len(score_errors)} rows"
    )
    print(f"largest difference: {max(box_errors, default=0):.3f} px, {max(score_errors, default=0):.6f} in score")
    print(f"median time per image: page {np.median(page_ms):.0f} ms, Python {np.median(python_ms):.0f} ms")


if __name__ == "__main__":
    main()
