"""Creates the tasks and images of `lookonce.mediapipe` for tests."""

import lookonce as lo
import lookonce.mediapipe as mp
from tests.support.mediapipe_programs import TASKS, read_rgb_image
from tests.support.paths import SHARED_DIRECTORY

#: It shows one face and the upper part of a body.
SAMPLE_RGB = read_rgb_image(lo.SAMPLE)


def make_base_options(filename):
    return mp.tasks.BaseOptions(model_asset_path=SHARED_DIRECTORY / "models" / filename)


def create_task(class_name, *, base_options=None, **options):
    """Create a task, by default with Google's model file for it."""
    filename, _, _ = TASKS[class_name]
    options_class = getattr(mp.tasks.vision, f"{class_name}Options")
    task_options = options_class(base_options or make_base_options(filename), **options)
    return getattr(mp.tasks.vision, class_name).create_from_options(task_options)


def make_image(rgb=SAMPLE_RGB):
    return mp.Image(image_format=mp.ImageFormat.SRGB, data=rgb)
