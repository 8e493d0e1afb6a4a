"""MediaPipe's Tasks API for vision. `tasks.python` is an alias of this package."""

from typing import Any

from lookonce.mediapipe.tasks import vision
from lookonce.mediapipe.tasks.options import BaseOptions
from lookonce.mediapipe.validation import make_missing_attribute_error

__all__ = ["BaseOptions", "vision"]

_ALTERNATIVES = dict.fromkeys(("audio", "genai", "text"), "MediaPipe itself for tasks other than vision")


def __getattr__(name: str) -> Any:
    raise make_missing_attribute_error(__name__, name, _ALTERNATIVES)
