"""`lo.generate`, and the job that runs a generator in batches."""

import logging
import math
import secrets
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Unpack, overload

from PIL import Image

from lookonce.errors import UsageError
from lookonce.generation.base import GeneratedImage, SampleRequest
from lookonce.generation.factory import open_generator
from lookonce.generation.image_writer import ImageDirectoryWriter
from lookonce.generation.metadata import ImageMetadata, serialize_run_metadata, serialize_sample_metadata
from lookonce.generation.options import (
    SEED_COUNT,
    GenerationOptions,
    build_settings,
    check_supported_options,
    parse_classes,
    parse_options,
)
from lookonce.system.concurrency import InlineExecutor, open_thread_pool
from lookonce.system.prefetch import map_in_order
from lookonce.system.progress import create_progress_bar

#: The difference between consecutive images' seeds. If it were 1, runs with the seeds 1 and 2 would share images.
_SEED_STRIDE = 0x9E3779B1
_DEFAULT_INTERPOLATION_COUNT = 8

logger = logging.getLogger("lookonce")

type _Sample = tuple[SampleRequest, GeneratedImage]


@overload
def generate(
    model: str | PathLike[str], output: None = None, **options: Unpack[GenerationOptions]
) -> list[Image.Image]: ...
@overload
def generate(
    model: str | PathLike[str], output: str | PathLike[str], **options: Unpack[GenerationOptions]
) -> list[Path]: ...
def generate(
    model: str | PathLike[str], output: str | PathLike[str] | None = None, **options: Unpack[GenerationOptions]
) -> list[Image.Image] | list[Path]:
    """Generate images with a trained model or a diffusers model.

    An option that is omitted or None takes the model's default. One that the model cannot apply is rejected before
    the weights are downloaded.

    Args:
        model: The directory or ONNX file of a trained autoencoder, GAN or diffusion model, the directory of a
            diffusers model, or a Hugging Face repository as `OWNER/NAME` or `OWNER/NAME@REVISION`.
        output: A directory to add numbered PNG files to. It is created if necessary, and no file in it is replaced.
            With None, all images are kept in memory.

    Keyword Args:
        count: The number of images. The default is 1, one for each of `classes`, or 8 with `between`.
        seed: The first image's seed, from 0 to 2**32 - 1. The default is random.
        classes: The class names to cycle through, for a model trained with classes. The default is all of them.
        grid: Also write the images as one grid. Requires `output`.
        strip: Also write up to ten intermediate denoising steps of each image. Requires `output`.
        steps: The number of denoising steps.
        scheduler: "ddpm", "ddim", "dpm", "dpm-karras", "dpm-sde", "unipc", "euler" or "euler-a".
        prompt: The text to condition on. Stable Diffusion requires it.
        negative_prompt: The text to steer away from. Requires `guidance` above 1.
        guidance: The classifier-free guidance scale.
        size: Stable Diffusion's output size in pixels: one side length, (width, height), or text such as "768x512".
        image: The initial image for Stable Diffusion, or the image that an autoencoder reconstructs.
        strength: The denoising strength for `image`, from 0 to 1. The default is 0.8, or 1 when inpainting.
        replace: The class names to segment in `image` and inpaint. With results as `mask`, it selects among them.
        mask: The region of `image` to inpaint: a boolean array of shape (height, width), a white-on-black image, a
            `Found` or one of its rows, or the path of saved JSONL results.
        grow: The radius in pixels by which to dilate the mask.
        between: Two images that an autoencoder interpolates between.
        color: The channel order of arrays passed as `image` or `between`: "rgb" or "bgr".
        device: "cpu", "cuda" or "cuda:N". Only diffusers models support a GPU.

    Returns:
        The paths of the numbered PNG files, or PIL images if `output` is None. Each image's `info` holds its seed and
        the other settings that reproduce it.

    Raises:
        UsageError: `model`, `output` or an option is invalid, or the job would not fit in memory.
        ModelError: The model cannot be downloaded, read or run.
        LookonceError: The model needs the `generate` extra and it is not installed, or the disk is full.
    """
    job = GenerationJob(model, output, options)
    if output is not None:
        return list(job.write_images())
    images = []
    with job.generate_images() as results:
        for result, metadata in results:
            image = Image.fromarray(result.image)
            image.info.update(metadata.items())
            images.append(image)
    return images


class GenerationJob:
    """One run of `generate`. The constructor validates the arguments and loads the model.

    Attributes:
        generator: The loaded model.
        count: The number of images.
        seed: The first image's seed, from which the others are derived.
        is_random: Whether the images depend on the seed. An autoencoder's do not if it has input images.
        blocked_count: The number of images that the safety checker has blocked so far.
    """

    def __init__(
        self, model: str | PathLike[str], output: str | PathLike[str] | None, options: GenerationOptions
    ) -> None:
        parsed_options = parse_options(options)
        self._writer = None
        if output is not None:
            self._writer = ImageDirectoryWriter(output, write_grids="grid" in parsed_options)
        elif parsed_options.keys() & {"grid", "strip"}:
            raise UsageError("grid and strip are written to files, so they require an output directory.")

        self.generator = open_generator(model)
        check_supported_options(parsed_options, self.generator)

        classes = self.generator.classes
        requested_classes = parse_classes(parsed_options["classes"], classes) if "classes" in parsed_options else ()
        self._labels = [classes.index(name) for name in requested_classes or classes]
        default_count = _DEFAULT_INTERPOLATION_COUNT if "between" in parsed_options else max(len(requested_classes), 1)
        self.count: int = parsed_options.get("count", default_count)
        if self.count < len(requested_classes):
            raise UsageError(
                f"count must be at least the number of classes ({len(requested_classes)}), got {self.count}."
            )

        self._settings = self.generator.prepare(build_settings(parsed_options), self.count)
        self._run_metadata = serialize_run_metadata(self.generator.name, self._settings, parsed_options)
        self.seed: int = parsed_options.get("seed", secrets.randbelow(SEED_COUNT))
        self.is_random = "prompt" in parsed_options or not parsed_options.keys() & {"image", "between"}
        self.blocked_count = 0

    def write_images(self) -> Generator[Path]:
        """Generate the images into the output directory, and yield each path once its file is complete."""
        assert self._writer is not None
        # A row of the grid holds a whole interpolation, or the same number of images of every class.
        self._writer.open(column_multiple=self.count if self._settings.between else max(len(self._labels), 1))
        with closing(self._writer) as writer, self.generate_images() as results:
            for result, metadata in results:
                yield writer.write(result, metadata)

    @contextmanager
    def generate_images(self) -> Iterator[Iterator[tuple[GeneratedImage, ImageMetadata]]]:
        """Open an iterator over the images and their metadata, in order.

        Leaving the block stops the workers at their next step.
        """
        stop_event = threading.Event()
        steps_per_image = self._settings.steps or 1
        progress_unit = " steps" if self._settings.steps else " images"

        def report_step(image_count: int) -> None:
            if stop_event.is_set():
                raise CancelledError
            progress_bar.update(image_count)

        def iterate_results() -> Iterator[tuple[GeneratedImage, ImageMetadata]]:
            for finished_count, (request, result) in enumerate(self._iterate_samples(executor), start=1):
                # A generator may report no steps, or fewer than `steps`.
                progress_bar.update(max(0, finished_count * steps_per_image - progress_bar.n))
                if result.is_blocked:
                    self.blocked_count += 1
                    logger.warning(
                        "The model's safety checker blocked the image with seed %d: it is black.", request.seed
                    )
                yield result, self._build_metadata(request, result)

        self.generator.on_step = report_step
        with (
            create_progress_bar("generating", self.count * steps_per_image, progress_unit) as progress_bar,
            self._open_executor() as executor,
        ):
            try:
                yield iterate_results()
            finally:
                stop_event.set()

    def _open_executor(self) -> AbstractContextManager[Executor]:
        if self.generator.worker_count > 1:
            return open_thread_pool(self.generator.worker_count)
        return nullcontext(InlineExecutor())

    def _iterate_samples(self, executor: Executor) -> Iterator[_Sample]:
        # The batches have equal sizes and every worker gets the same number, so that the workers finish together.
        worker_count = self.generator.worker_count
        batches_per_worker = math.ceil(self.count / (worker_count * self.generator.batch_size))
        batch_count = min(self.count, worker_count * batches_per_worker)
        run_batch = partial(self._run_batch, batch_count=batch_count)
        prefetch_count = worker_count if worker_count > 1 else 0
        for samples in map_in_order(executor, run_batch, range(batch_count), prefetch_count):
            yield from samples

    def _run_batch(self, batch_index: int, batch_count: int) -> list[_Sample]:
        start = self.count * batch_index // batch_count
        stop = self.count * (batch_index + 1) // batch_count
        requests = [self._build_request(index) for index in range(start, stop)]
        return list(zip(requests, self.generator.generate_batch(requests, self._settings), strict=True))

    def _build_request(self, index: int) -> SampleRequest:
        seed = (self.seed + index * _SEED_STRIDE) % SEED_COUNT
        label = self._labels[index % len(self._labels)] if self._labels else None
        if not self._settings.between:
            return SampleRequest(seed, label)
        interpolation_weight = index / (self.count - 1) if self.count > 1 else 0.5
        return SampleRequest(seed, label, interpolation_weight)

    def _build_metadata(self, request: SampleRequest, result: GeneratedImage) -> ImageMetadata:
        return self._run_metadata | serialize_sample_metadata(
            seed=request.seed,
            run_seed=self.seed,
            class_name=None if request.label is None else self.generator.classes[request.label],
            interpolation_weight=request.interpolation_weight if self._settings.between else None,
            is_blocked=result.is_blocked,
        )
