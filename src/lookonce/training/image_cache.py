"""A bounded in-memory cache of training images at the network's input size."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
from PIL import Image

from lookonce.datasets.dataset import Sample
from lookonce.datasets.images import is_video_frame, iterate_sample_images, load_sample_image
from lookonce.errors import SourceError
from lookonce.geometry.arrays import Array, ImageArray
from lookonce.media.images import read_image
from lookonce.system.filesystem import save_pil_image

#: Nothing is evicted, because an epoch reads every image once. Images that do not fit are decoded on every access.
_CAPACITY_BYTES = 1_000_000_000
_FRAME_JPEG_QUALITY = 92


class ImageCache:
    """Random access to the resized images of `samples`, from any thread. Callers must not modify the arrays.

    Args:
        samples: The samples whose images to load.
        resize: Converts a decoded RGB image to the size that is cached.

    Raises:
        SourceError: A video frame among `samples` cannot be decoded.
    """

    def __init__(self, samples: Sequence[Sample], resize: Callable[[ImageArray], ImageArray]) -> None:
        self._samples = samples
        self._resize = resize
        self._images: dict[int, ImageArray] = {}
        self._masks: dict[int, Array] = {}
        self._free_bytes = _CAPACITY_BYTES
        self._frame_paths = self._extract_video_frames()

    def __len__(self) -> int:
        return len(self._samples)

    def get_image(self, index: int) -> ImageArray:
        """Return the resized (H, W, 3) RGB image of sample `index`."""
        image = self._images.get(index)
        if image is None:
            if index in self._frame_paths:
                image = read_image(self._frame_paths[index])
            else:
                image = self._resize(load_sample_image(self._samples[index]))
            self._store(self._images, index, image)
        return image

    def get_semantic_mask(self, index: int, label_map: Array) -> Array:
        """Return the (H, W) mask of sample `index` at the size of its image, with values looked up in `label_map`."""
        mask = self._masks.get(index)
        if mask is None:
            load_mask = self._samples[index].load_semantic_mask
            assert load_mask
            height, width = self.get_image(index).shape[:2]
            mask = cv2.resize(label_map[load_mask()], (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
            self._store(self._masks, index, mask)
        return mask

    def _store(self, cache: dict[int, Array], index: int, array: Array) -> None:
        if array.nbytes <= self._free_bytes:
            cache[index] = array
            self._free_bytes -= array.nbytes

    def _extract_video_frames(self) -> dict[int, Path]:
        """Videos have no fast random access, so write their frames as JPEG files that live as long as this object."""
        frames = {index: sample for index, sample in enumerate(self._samples) if is_video_frame(sample)}
        if not frames:
            return {}
        directory = Path(tempfile.mkdtemp(prefix="lookonce-"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        frame_paths = {}
        for index, image in zip(frames, iterate_sample_images(list(frames.values())), strict=True):
            if isinstance(image, SourceError):
                raise image
            frame_paths[index] = directory / f"{index}.jpg"
            save_pil_image(Image.fromarray(self._resize(image)), frame_paths[index], quality=_FRAME_JPEG_QUALITY)
        return frame_paths
