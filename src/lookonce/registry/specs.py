"""Descriptions of models and of their weight files, which are available before anything is downloaded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from lookonce.structures.skeletons import Skeleton

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class WeightsFile:
    """One file of a model. Each subclass is a type of source; the base class describes a local file.

    Attributes:
        path: The publisher's path of the file, with forward slashes.
        size: The size in bytes.
        sha256: The checksum, in hexadecimal.
        alternatives: Other sources of the same network: mirrors, or files that differ only in their metadata.
    """

    path: str
    size: int
    sha256: str
    alternatives: tuple[WeightsFile, ...] = field(default=(), kw_only=True)

    @property
    def name(self) -> str:
        """The last component of `path`."""
        return PurePosixPath(self.path).name

    @property
    def url(self) -> str:
        """Where a user can get the file. A local file has no URL."""
        raise NotImplementedError

    @property
    def sources(self) -> tuple[WeightsFile, ...]:
        """This file and its alternatives, in order of preference."""
        return (self, *self.alternatives)

    @property
    def download_files(self) -> tuple[WeightsFile, ...]:
        """The downloads that each provide this source: the file itself, or an archive and its mirrors."""
        return (self,)


@dataclass(frozen=True)
class UrlFile(WeightsFile):
    """A file that is served at `base_url/path`."""

    base_url: str

    @property
    def url(self) -> str:
        return f"{self.base_url}/{self.path}"


@dataclass(frozen=True)
class ExactUrlFile(UrlFile):
    """A file whose URL does not end in its name. `base_url` is the complete URL."""

    @property
    def url(self) -> str:
        return self.base_url


@dataclass(frozen=True)
class HubFile(WeightsFile):
    """A file in a Hugging Face repository. `revision` is a full commit hash."""

    repository: str
    revision: str

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}/resolve/{self.revision}/{self.path}"


@dataclass(frozen=True)
class WheelFile(WeightsFile):
    """A wheel on the user's package index. It is unzipped, never installed or imported."""

    @property
    def requirement(self) -> str:
        """The requirement specifier, such as "mediapipe==0.10.21"."""
        distribution, version, *_ = self.name.split("-")
        return f"{distribution}=={version}"

    @property
    def url(self) -> str:
        return f"https://pypi.org/project/{self.requirement.replace('==', '/')}/"


@dataclass(frozen=True)
class ArchiveMember(WeightsFile):
    """A member of a zip file, such as a wheel or a MediaPipe `.task` bundle."""

    archive: WeightsFile

    @property
    def url(self) -> str:
        return self.archive.url

    @property
    def download_files(self) -> tuple[WeightsFile, ...]:
        return tuple(origin for archive in self.archive.sources for origin in archive.download_files)


@dataclass(frozen=True)
class PreprocessSpec:
    """How an image is converted to the square input of a classifier.

    Attributes:
        crop: The fraction of the resized image's shorter side that the center crop keeps.
        mean: The normalization mean of the red, green and blue channels, on a scale of 0 to 1.
        std: The normalization standard deviation, on the same scale.
        interpolation: The name of a Pillow resampling filter, such as "bicubic".
        stretch: Resize to a square instead of preserving the aspect ratio.
    """

    crop: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    stretch: bool = False


@dataclass(frozen=True)
class ModelSpec:
    """Everything that is known about a model before it is loaded.

    Attributes:
        name: The versioned name, which always refers to the same weights.
        weights: The files, keyed by their role in the family's pipeline.
        task: What the model does, such as "objects" or "pose".
        family: Selects the code that runs the model: a key of `lookonce.models.families.FAMILIES`.
        license: The license of the weights.
        classes: The class names, in the order of the network's outputs.
        threshold: The default minimum confidence score.
        iou: The default IoU threshold of non-maximum suppression, or None if the network needs none.
        input_size: The longer side of the first network's input, in pixels.
        supported_sizes: The valid values of the `size` option, or None if the input size is fixed.
        skeleton: The keypoints that the model predicts.
        measured_accuracy: The accuracy that the project measured. The models page gives the methods.
        published_accuracy: The accuracy that the publisher reports.
        training_image_size: The longer side of the training images if they had one scale, else 0.
        preprocess: The preprocessing of a classifier.
        parts: The components of a composite model, by role. `weights` holds their files under "role/key".
        requires_check: The project has never run these weights, so they must pass the known-answer check. There
            is a check only for detectors of COCO's classes and for promptable segmenters.
        fallback_notice: Which model runs and why, if an alias resolved to this one instead of its first choice.
    """

    name: str
    weights: Mapping[str, WeightsFile]
    task: str
    family: str
    license: str
    classes: tuple[str, ...]
    threshold: float
    iou: float | None
    input_size: int
    supported_sizes: range | None = None
    skeleton: Skeleton | None = None
    measured_accuracy: str = ""
    published_accuracy: str = ""
    training_image_size: int = 0
    preprocess: PreprocessSpec | None = None
    parts: Mapping[str, ModelSpec] = field(default_factory=dict)
    requires_check: bool = False
    fallback_notice: str = field(default="", compare=False)

    @property
    def size_megabytes(self) -> float:
        """The total size of the weights. The download is larger if they are members of an archive."""
        return sum(weights.size for weights in self.weights.values()) / 1e6
