"""MediaPipe's Python API on lookonce's models: `import lookonce.mediapipe as mp`.

It has the Tasks API for vision, and the `solutions` that MediaPipe has removed. Public names, parameter order and
import paths are MediaPipe's, and so are the error messages that programs may match.
"""

from lookonce.mediapipe import solutions, tasks
from lookonce.mediapipe.image import Image, ImageFormat
from lookonce.mediapipe.import_paths import register_module_aliases, stand_in
from lookonce.mediapipe.timestamp import Timestamp

#: The last MediaPipe release that had both APIs.
__version__ = "0.10.21"
__all__ = ["Image", "ImageFormat", "Timestamp", "solutions", "stand_in", "tasks"]

register_module_aliases()
