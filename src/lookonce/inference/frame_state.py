"""The per-frame state that video pipelines pass between their stages, and the limits that they share."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lookonce.geometry.affine import Roi
from lookonce.geometry.arrays import ImageSource, LazyImage
from lookonce.media.images import to_rgb_array
from lookonce.models.model import Model
from lookonce.structures.frame import Frame

if TYPE_CHECKING:
    from lookonce.models.detection.blaze import RawDetections
    from lookonce.models.landmarks.cascade import LandmarkInstance

#: An opaque key that an instance keeps for as long as it is tracked without interruption.
type TrackKey = object

#: A new instance is detected within this time.
DETECTION_INTERVAL_SECONDS = 0.2
#: Absorbs the rounding of timestamps when an elapsed time is compared with an interval.
TIME_TOLERANCE_SECONDS = 1e-3

_MIN_BUFFERED_FRAMES = 4
_MAX_BUFFERED_FRAMES = 16
_MAX_BUFFERED_BYTES = 50_000_000


@dataclass(eq=False)
class FrameState:
    """One frame in a video pipeline, with its instances and the tasks that have been submitted for it.

    Attributes:
        frame: The frame that is returned with the result.
        time: The timestamp in seconds.
        image: The model's input, from `get_model_input`.
        instances: The instances that have been accepted so far.
        detection_future: The detector's task, if this is a keyframe.
        landmark_futures: For each tracked instance, a ROI and the landmark network's task for it.
        backtracking_future: The task that may still add instances to this frame, if there is one.
    """

    frame: Frame
    time: float
    image: ImageSource
    instances: dict[TrackKey, LandmarkInstance] = field(default_factory=dict)
    detection_future: Future[RawDetections] | None = None
    landmark_futures: dict[TrackKey, tuple[Roi, Future[LandmarkInstance | None]]] = field(default_factory=dict)
    backtracking_future: Future[None] | None = None

    def add_instance(self, key: TrackKey, instance: LandmarkInstance | None) -> bool:
        """Store `instance` unless it is None or a duplicate, and return whether the frame now has `key`."""
        if instance is not None and instance.is_distinct_from(self.instances.values()):
            self.instances[key] = instance
        return key in self.instances


def accepts_lazy_images(model: Model) -> bool:
    """Return whether `model` only samples crops from a frame, so that the frame needs no conversion to RGB."""
    return model.capabilities.accepts_lazy_images and not model.options.mirrored


def get_model_input(model: Model, frame: Frame) -> ImageSource:
    """Return the image of `frame` as `model` takes it: not mirrored, and converted to RGB only if necessary."""
    if isinstance(frame.raw_image, LazyImage) and accepts_lazy_images(model):
        return frame.raw_image
    return model.undo_mirroring(to_rgb_array(frame))


def get_max_buffered_frames(image: ImageSource) -> int:
    """Return the number of frames of the size of `image` that may wait for the next run of the detector."""
    return min(_MAX_BUFFERED_FRAMES, max(_MIN_BUFFERED_FRAMES, _MAX_BUFFERED_BYTES // image.nbytes))
