"""Render the images in docs/images with lookonce, from the public-domain sample image and synthetic inputs.

    python -m tools.make_docs_images [NAME...]

Run it in the repository root. It needs the `dev` and `train` extras, and Chromium for the screenshots.
"""

import argparse
import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

import lookonce as lo
from tests.support.app_server import run_server
from tests.support.chromium import launch_chromium
from tests.support.command import run_command
from tests.support.media import write_video
from tests.support.shape_datasets import draw_shapes, write_classification_dataset, write_coco_dataset

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
MAX_FILE_BYTES = 100_000
MAX_WIDTH = 1100
PANEL_GAP = 8
SHAPE_NAMES = ("disc", "bar", "wedge")
VIDEO_SIZE = (640, 400)
VIDEO_FRAME_COUNT = 50
VIDEO_FPS = 10
SCREENSHOT_TIMEOUT_MS = 120_000


def join_panels(panels: Sequence[Image.Image]) -> Image.Image:
    """Place `panels` side by side on white."""
    width = sum(panel.width + PANEL_GAP for panel in panels) - PANEL_GAP
    canvas = Image.new("RGBA", (width, max(panel.height for panel in panels)), "white")
    left = 0
    for panel in panels:
        canvas.alpha_composite(panel.convert("RGBA"), (left, 0))
        left += panel.width + PANEL_GAP
    return canvas


def save_jpeg(image: Image.Image, path: Path) -> None:
    """Write `image` at the highest quality that fits in `MAX_FILE_BYTES`."""
    image = image.convert("RGB")
    image.thumbnail((MAX_WIDTH, MAX_WIDTH), Image.Resampling.LANCZOS)
    for quality in range(85, 20, -5):
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=quality, optimize=True)
        if buffer.tell() < MAX_FILE_BYTES:
            path.write_bytes(buffer.getvalue())
            return
    raise ValueError(f"{path.name} does not fit in {MAX_FILE_BYTES} bytes")


def annotate_sample(model_name: str, **options: Any) -> Image.Image:
    return lo.draw(lo.SAMPLE, lo.load(model_name, **options)(lo.SAMPLE))


def write_face_tracks() -> str:
    """Write a video in which two copies of the sample's head move in opposite directions, and return its tracks."""
    head = Image.open(lo.SAMPLE).crop((140, 20, 310, 200))
    frames = []
    for left in np.linspace(10, VIDEO_SIZE[0] - head.width - 10, VIDEO_FRAME_COUNT).astype(int):
        frame = Image.new("RGB", VIDEO_SIZE, (70, 76, 86))
        frame.paste(head, (left, 15))
        frame.paste(head, (VIDEO_SIZE[0] - head.width - left, 205))
        frames.append(np.asarray(frame))
    write_video("faces.mp4", frames, rate=VIDEO_FPS)
    lo.save(lo.watch("faces.mp4", "yunet"), "faces.jsonl")
    return "faces.jsonl"


def read_video_frames(path: str, indices: Sequence[int]) -> list[Image.Image]:
    with av.open(path) as container:
        return [frame.to_image() for index, frame in enumerate(container.decode(video=0)) if index in indices]


def get_shape_dataset() -> Path:
    directory = Path("shapes")
    if not directory.exists():
        write_coco_dataset(directory, SHAPE_NAMES, ids=(1, 2, 3), count=60)
    return directory


def get_shape_detector() -> Path:
    directory = Path("shapes-model")
    if not directory.exists():
        lo.train(get_shape_dataset(), directory, task="detect", epochs=12)
    return directory


@contextmanager
def open_browser_page(url: str, height: int = 760) -> Iterator[Any]:
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1200, "height": height})
        page.set_default_timeout(SCREENSHOT_TIMEOUT_MS)
        page.goto(url)
        yield page


def take_screenshot(page: Any) -> Image.Image:
    page.wait_for_timeout(2000)  # canvases are painted after the DOM has settled
    return Image.open(io.BytesIO(page.screenshot()))


def render_overview() -> Image.Image:
    panels = [annotate_sample("yolox-nano"), annotate_sample("pose-full", masks=True), annotate_sample("face-mesh-v2")]
    return join_panels(panels)


def render_inference() -> Image.Image:
    return join_panels([annotate_sample("yolox-nano"), annotate_sample("yunet")])


def render_video() -> Image.Image:
    lo.save(lo.read(write_face_tracks()), "video.mp4")
    return join_panels(read_video_frames("video.mp4", (5, 40)))


def render_tracking() -> Image.Image:
    lo.save(lo.track(write_face_tracks()), "tracks.jsonl")
    lo.save(lo.read("tracks.jsonl"), "tracking.mp4", trails=2)
    return read_video_frames("tracking.mp4", (40,))[0]


def render_counting() -> Image.Image:
    counts = lo.count(write_face_tracks(), line=(0.5, 0, 0.5, 1), zone={"desk": (0.68, 0.02, 0.99, 0.5)})
    counts.save("counting.mp4")
    return read_video_frames("counting.mp4", (45,))[0]


def render_people() -> Image.Image:
    return annotate_sample("people-movenet")


def render_classification() -> Image.Image:
    return annotate_sample("mobilenetv3-large")


def render_segmentation() -> Image.Image:
    embedding = lo.load("sam-vit-b").encode(lo.SAMPLE)
    helmet = embedding.outline(box=(278, 343, 505, 511))
    head = embedding.outline(click=[(225, 130), (225, 40)], avoid=(130, 330))
    return join_panels([lo.draw(lo.SAMPLE, helmet), lo.draw(lo.SAMPLE, head), lo.cutout(lo.SAMPLE, helmet)])


def render_blurring() -> Image.Image:
    return join_panels([Image.open(lo.SAMPLE), lo.blur(lo.SAMPLE, model="yunet")])


def render_tiling() -> Image.Image:
    sample = Image.open(lo.SAMPLE)
    canvas = Image.new("RGB", (2560, 1920), (70, 76, 86))
    canvas.paste(sample.resize((1000, 1000)), (60, 460))
    for left in (1250, 1700, 2150):
        for top in (250, 850, 1450):
            canvas.paste(sample.resize((180, 180)), (left, top))
    model = lo.load("yolox-nano", only="person")
    return join_panels([lo.draw(canvas, model(canvas)), lo.draw(canvas, model(canvas, tile=True))])


def render_training() -> Image.Image:
    model = lo.load(get_shape_detector())
    rng = np.random.default_rng(1)
    images = [Image.fromarray(draw_shapes(rng, SHAPE_NAMES)[0]).resize((384, 288)) for _ in range(3)]
    return join_panels([lo.draw(image, model(image)) for image in images])


def render_generation() -> Image.Image:
    dataset = write_classification_dataset(Path("icons"), SHAPE_NAMES, count=100)
    model_directory = lo.train(dataset, "icon-model", task="autoencoder", epochs=60)
    images = lo.generate(model_directory, between=[dataset / "disc/0.png", dataset / "bar/0.png"], count=8)
    return join_panels([image.resize((128, 128), Image.Resampling.NEAREST) for image in images])


def render_datasets() -> Image.Image:
    dataset = write_coco_dataset(Path("small-shapes"), SHAPE_NAMES, ids=(1, 2, 3), count=12)
    run_command("data", "check", dataset, "-o", "check.html").check_returncode()
    with open_browser_page(Path("check.html").resolve().as_uri(), height=1050) as page:
        return take_screenshot(page)


def render_evaluation() -> Image.Image:
    dataset = write_coco_dataset(Path("test-shapes"), SHAPE_NAMES, ids=(1, 2, 3), seed=1)
    lo.evaluate(dataset, get_shape_detector()).report("report.html")
    with open_browser_page(Path("report.html").resolve().as_uri(), height=900) as page:
        return take_screenshot(page)


def render_app() -> Image.Image:
    with run_server() as server, open_browser_page(f"{server.url}/#live?model=face-mesh") as page:
        page.locator("input[type=file]").set_input_files(lo.SAMPLE)
        page.get_by_text("mouthSmileLeft").first.wait_for()
        return take_screenshot(page)


def render_labeling() -> Image.Image:
    with run_server(get_shape_dataset()) as server, open_browser_page(f"{server.url}/#label") as page:
        page.get_by_text("wedge").first.wait_for()
        return take_screenshot(page)


def render_export() -> Image.Image:
    with launch_chromium() as browser:
        site_directory = lo.export("yolox-nano", "site/")
        page = browser.new_page(viewport={"width": 900, "height": 700}, service_workers="block")
        page.set_default_timeout(SCREENSHOT_TIMEOUT_MS)
        page.route("**/*", lambda route: route.fulfill(path=site_directory / Path(route.request.url).name))
        page.goto("http://localhost/index.html")
        page.get_by_text("person, bicycle").wait_for()  # the model has loaded
        page.locator("input[type=file]").set_input_files(lo.SAMPLE)
        page.get_by_text("No results yet").wait_for(state="hidden")
        return take_screenshot(page)


RENDERERS: dict[str, Callable[[], Image.Image]] = {
    "overview": render_overview,
    "inference": render_inference,
    "video": render_video,
    "tracking": render_tracking,
    "counting": render_counting,
    "people": render_people,
    "classification": render_classification,
    "segmentation": render_segmentation,
    "blurring": render_blurring,
    "tiling": render_tiling,
    "datasets": render_datasets,
    "labeling": render_labeling,
    "app": render_app,
    "training": render_training,
    "evaluation": render_evaluation,
    "generation": render_generation,
    "export": render_export,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=RENDERERS, metavar="NAME", help="images to render (default: all)")
    names = parser.parse_args().names or RENDERERS
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for name in names:
            output_path = OUTPUT_DIRECTORY / f"{name}.jpg"
            save_jpeg(RENDERERS[name](), output_path)
            print(output_path, flush=True)


if __name__ == "__main__":
    main()
