"""Time the Label page in Chromium on 10,000 images with 10 boxes each. Exits with status 1 if a target is missed.

    python benchmarks/annotation.py [FORMAT...] [--keep DIRECTORY]

Each time ends when an image and its labels are painted. "opens" starts when the server prints its URL, before it has
read any labels. "next image" starts at a key press, and "jump" at a click on a distant image in the list.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from arguments import create_parser
from inputs import BOXES_PER_IMAGE, CLASS_COUNT, IMAGE_HEIGHT, IMAGE_WIDTH, write_coco_labels, write_yolo_config
from PIL import Image

import lookonce as lo

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.app_server import run_server
from tests.support.chromium import DESKTOP, launch_chromium

IMAGE_COUNT = 10_000
#: The page opens in the middle of the dataset, as when a user resumes labeling.
START_INDEX = 4321
MAX_OPEN_MS = 1000
MAX_NEXT_IMAGE_MS = 100
#: "bare" has no labels.
FORMATS = ("bare", "yolo", "voc", "coco")

#: Resolves after the first frame that shows the image `name` with `labelCount` labels.
WAIT_FOR_IMAGE_SCRIPT = """([name, labelCount]) => new Promise((resolve) => {
    const isShown = () => document.querySelector(".holder img")?.alt === name
        && document.querySelectorAll(".labels .line").length === labelCount;
    const poll = () => requestAnimationFrame(() => (isShown() ? setTimeout(resolve) : poll()));
    poll();
})"""
#: Returns the milliseconds of 30 key presses and of 10 jumps.
NAVIGATION_SCRIPT = """async ([startIndex, labelCount]) => {
    const waitForImage = WAIT_FOR_IMAGE_SCRIPT;
    const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
    const timeAction = async (action, name) => {
        const startTime = performance.now();
        action();
        await waitForImage([name, labelCount]);
        return performance.now() - startTime;
    };
    const pressNext = () =>
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
    const nextImageMs = [];
    for (let offset = 1; offset <= 30; offset++) {
        nextImageMs.push(await timeAction(pressNext, `images/${startIndex + offset}.jpg`));
    }
    const jumpMs = [];
    const list = document.querySelector(".pictures .list");
    for (let decile = 1; decile <= 10; decile++) {
        list.scrollTop = (list.scrollHeight * decile) / 10;
        await sleep(100);
        const entry = list.querySelectorAll(".line")[8];
        jumpMs.push(await timeAction(() => entry.click(), entry.textContent));
    }
    return [nextImageMs, jumpMs];
}""".replace("WAIT_FOR_IMAGE_SCRIPT", WAIT_FOR_IMAGE_SCRIPT)


class PageTiming(NamedTuple):
    server_start_ms: float
    open_ms: float
    index_ms: float
    next_image_ms: list[float]
    jump_ms: list[float]


def format_yolo_labels(rows):
    lines = []
    for class_id, x, y, width, height in rows:
        center = f"{(x + width / 2) / IMAGE_WIDTH:f} {(y + height / 2) / IMAGE_HEIGHT:f}"
        lines.append(f"{class_id} {center} {width / IMAGE_WIDTH:f} {height / IMAGE_HEIGHT:f}\n")
    return "".join(lines)


def format_voc_labels(rows):
    objects = "".join(
        f"<object><name>c{class_id}</name><difficult>0</difficult><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{x + width}</xmax><ymax>{y + height}</ymax></bndbox></object>"
        for class_id, x, y, width, height in rows
    )
    size = f"<size><width>{IMAGE_WIDTH}</width><height>{IMAGE_HEIGHT}</height></size>"
    return f"<annotation>{size}{objects}</annotation>"


def write_dataset(root, format_name):
    """Write a dataset whose images are hard links to one file."""
    for name in ("images", "labels"):
        (root / name).mkdir(parents=True)
    first_path = root / "images/0.jpg"
    Image.open(lo.SAMPLE).resize((IMAGE_WIDTH, IMAGE_HEIGHT)).save(first_path, quality=90)
    rng = np.random.default_rng(0)
    annotations = []
    for index in range(IMAGE_COUNT):
        if index:
            os.link(first_path, root / f"images/{index}.jpg")
        rows = [(int(rng.integers(CLASS_COUNT)), *rng.integers(20, 230, 4).tolist()) for _ in range(BOXES_PER_IMAGE)]
        if format_name == "yolo":
            (root / f"labels/{index}.txt").write_text(format_yolo_labels(rows))
        elif format_name == "voc":
            (root / f"labels/{index}.xml").write_text(format_voc_labels(rows))
        for class_id, *box in rows:
            annotations.append({"image_id": index, "category_id": class_id, "bbox": box, "iscrowd": 0})
    if format_name == "yolo":
        write_yolo_config(root)
    elif format_name == "coco":
        write_coco_labels(root, IMAGE_COUNT, annotations)


def measure_page(browser, root, label_count):
    image_name = f"images/{START_INDEX}.jpg"
    with browser.new_context(**DESKTOP) as context:
        page = context.new_page()
        launch_time = time.perf_counter()
        with run_server(root) as server:
            ready_time = time.perf_counter()
            page.goto(f"{server.url}/#label?picture={image_name}", wait_until="commit")
            page.evaluate(WAIT_FOR_IMAGE_SCRIPT, [image_name, label_count])
            open_ms = 1000 * (time.perf_counter() - ready_time)
            page.wait_for_function("() => document.querySelector('.pictures p').textContent.includes('done')")
            index_ms = 1000 * (time.perf_counter() - ready_time)
            next_image_ms, jump_ms = page.evaluate(NAVIGATION_SCRIPT, [START_INDEX, label_count])
    return PageTiming(1000 * (ready_time - launch_time), open_ms, index_ms, next_image_ms, jump_ms)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("formats", nargs="*", choices=FORMATS, metavar="FORMAT", help="any of: %(choices)s")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="cache the datasets in this directory")
    arguments = parser.parse_args()
    meets_targets = True
    with tempfile.TemporaryDirectory() as temp_directory, launch_chromium() as browser:
        for format_name in arguments.formats or FORMATS:
            root = Path(arguments.keep or temp_directory, format_name)
            if not root.exists():
                write_dataset(root, format_name)
            timing = measure_page(browser, root, 0 if format_name == "bare" else BOXES_PER_IMAGE)
            print(
                f"{format_name}: opens in {timing.open_ms:.0f} ms (target {MAX_OPEN_MS}),"
                f" all labels read at {timing.index_ms:.0f};"
                f" next image: median {median(timing.next_image_ms):.0f} ms (target {MAX_NEXT_IMAGE_MS}),"
                f" max {max(timing.next_image_ms):.0f};"
                f" jump: median {median(timing.jump_ms):.0f}, max {max(timing.jump_ms):.0f};"
                f" the server started in {timing.server_start_ms:.0f}"
            )
            meets_targets &= timing.open_ms <= MAX_OPEN_MS and median(timing.next_image_ms) <= MAX_NEXT_IMAGE_MS
    return 0 if meets_targets else 1


if __name__ == "__main__":
    sys.exit(main())
