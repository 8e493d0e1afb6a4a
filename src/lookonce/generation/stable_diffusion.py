"""Stable Diffusion 1, 2 and XL: text-to-image, image-to-image and inpainting."""

import inspect
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
from PIL import Image, ImageOps

from lookonce.backends.devices import CPU
from lookonce.errors import ModelError, UsageError
from lookonce.generation.base import (
    MAX_STRIP_LENGTH,
    NON_FINITE_OUTPUT_MESSAGE,
    GeneratedImage,
    GenerationSettings,
    ImageGenerator,
    SampleRequest,
    to_uint8_images,
)
from lookonce.generation.checkpoints import DiffusersCheckpoint
from lookonce.generation.dependencies import silence_libraries
from lookonce.generation.inpaint import (
    CropSlices,
    compute_mask_crop,
    compute_working_size,
    paste_inpainted_crop,
    resize_lanczos,
    resize_mask_to_latent_grid,
)
from lookonce.generation.memory import check_available_memory
from lookonce.geometry.arrays import ImageArray

# The defaults of diffusers.
_DEFAULT_STEPS = 50
_DEFAULT_GUIDANCE = 7.5
_DEFAULT_XL_GUIDANCE = 5.0
_DEFAULT_IMG2IMG_STRENGTH = 0.8
_DEFAULT_INPAINT_STRENGTH = 1.0
_DEFAULT_LATENT_CHANNELS = 4
_DEFAULT_MAX_TOKENS = 77
#: Stable Diffusion 1's latent size, for a U-Net whose configuration has no `sample_size`.
_DEFAULT_LATENT_SIZE = 64
#: The pipelines reject a width or height that is not a multiple of this.
_MIN_SIZE_MULTIPLE = 8
# Peak bytes for each element of the largest feature map, in the VAE decoder's last level and in the U-Net's first.
_BYTES_PER_DECODER_FEATURE = 28
_BYTES_PER_UNET_FEATURE = 400
# Average bytes for each parameter. Mixed precision stores only the U-Net in bfloat16.
_BYTES_PER_PARAMETER = 4
_BYTES_PER_MIXED_PRECISION_PARAMETER = 3
#: The number of tokens that an error quotes from the part of a prompt that does not fit.
_QUOTED_TOKEN_COUNT = 12


@dataclass(frozen=True)
class _Canvas:
    #: The (width, height) at which the pipeline runs.
    size: tuple[int, int]
    #: When inpainting, the region of the input image that the pipeline sees.
    crop: CropSlices | None = None


class StableDiffusionGenerator(ImageGenerator):
    """Runs a diffusers pipeline on one image at a time, so that no image depends on the batch size."""

    supported_settings = frozenset(
        {
            "steps",
            "scheduler",
            "strip",
            "prompt",
            "negative_prompt",
            "guidance",
            "size",
            "image",
            "strength",
            "mask",
            "device",
        }
    )

    def __init__(self, checkpoint: DiffusersCheckpoint) -> None:
        self.name = checkpoint.name
        self._checkpoint = checkpoint
        self._unet_config = checkpoint.read_config("unet")
        self._vae_config = checkpoint.read_config("vae")
        self._is_xl = "XL" in checkpoint.pipeline_name
        with checkpoint.translate_errors("read the configuration"):
            #: The number of pixels along each side of a latent cell.
            self._vae_scale: int = 2 ** (len(self._vae_config["block_out_channels"]) - 1)
            self._size_multiple = max(_MIN_SIZE_MULTIPLE, self._vae_scale)
            self._native_size = self._compute_native_size()
            latent_channels = self._vae_config.get("latent_channels", _DEFAULT_LATENT_CHANNELS)
            self._requires_mask = self._unet_config["in_channels"] > latent_channels

    @override
    def prepare(self, settings: GenerationSettings, count: int) -> GenerationSettings:
        settings = self._apply_defaults(settings)
        # Everything that can be checked without the weights is checked before they are downloaded.
        with silence_libraries("diffusers", "transformers"):
            from lookonce.backends.pytorch import get_torch_device, supports_bfloat16

            self._device = get_torch_device(settings.device)
            self._canvas = self._choose_canvas(settings)
            self._check_memory(0, settings.device)
            self._image_arguments = self._build_image_arguments(settings)
            components = {"scheduler": self._create_scheduler(settings), **self._load_tokenizers(settings)}
            use_bfloat16 = settings.device != CPU and supports_bfloat16(self._device)

        parameter_count = self._checkpoint.count_parameters()  # Not silenced, so that downloads show progress.
        bytes_per_parameter = _BYTES_PER_MIXED_PRECISION_PARAMETER if use_bfloat16 else _BYTES_PER_PARAMETER
        self._check_memory(parameter_count * bytes_per_parameter, settings.device)
        with silence_libraries("diffusers", "transformers"):
            self._pipeline = self._load_pipeline(components, settings, use_bfloat16=use_bfloat16)
        self.name = self._checkpoint.compute_versioned_name()
        return settings

    @override
    def generate_batch(self, requests: Sequence[SampleRequest], settings: GenerationSettings) -> list[GeneratedImage]:
        import torch

        from lookonce.backends.pytorch import autocast_bfloat16

        with (
            silence_libraries("diffusers", "transformers"),
            torch.inference_mode(),
            nullcontext() if settings.device == CPU else autocast_bfloat16(self._device),
            self._checkpoint.translate_errors("run the pipeline"),
        ):
            return [self._generate_image(request.seed, settings) for request in requests]

    def _compute_native_size(self) -> tuple[int, int]:
        """Return the (width, height) in pixels that the model was trained at."""
        latent_size = self._unet_config.get("sample_size") or _DEFAULT_LATENT_SIZE
        latent_height, latent_width = (latent_size, latent_size) if isinstance(latent_size, int) else latent_size
        multiple = self._size_multiple
        width = math.ceil(latent_width * self._vae_scale / multiple) * multiple
        height = math.ceil(latent_height * self._vae_scale / multiple) * multiple
        return width, height

    def _apply_defaults(self, settings: GenerationSettings) -> GenerationSettings:
        """Validate `settings`, and return them with the defaults filled in."""
        if self._requires_mask and settings.mask is None:
            raise UsageError(f"{self.name} only inpaints. It requires image, with mask or replace.")
        guidance = self._resolve_guidance(settings)
        if settings.size and any(length % self._size_multiple for length in settings.size):
            width, height = settings.size
            raise UsageError(f"size must be in multiples of {self._size_multiple}, got {width}x{height}.")
        steps = settings.steps or _DEFAULT_STEPS
        if settings.image is None:
            return replace(settings, steps=steps, guidance=guidance, size=settings.size or self._native_size)

        strength = settings.strength
        if strength is None:
            strength = _DEFAULT_IMG2IMG_STRENGTH if settings.mask is None else _DEFAULT_INPAINT_STRENGTH
        if steps * strength < 1:
            raise UsageError(f"strength={strength:g} leaves none of the {steps} steps. Increase strength or steps.")
        return replace(settings, steps=steps, guidance=guidance, strength=strength)

    def _resolve_guidance(self, settings: GenerationSettings) -> float:
        guidance = settings.guidance
        if guidance is None:
            guidance = _DEFAULT_XL_GUIDANCE if self._is_xl else _DEFAULT_GUIDANCE
        if 0 < guidance < 1:
            raise UsageError(f"guidance must be above 1, or 0 or 1 to disable it, got {guidance:g}.")
        if settings.negative_prompt and guidance <= 1:
            raise UsageError(f"negative_prompt requires guidance above 1, got {guidance:g}.")
        if settings.negative_prompt and self._unet_config.get("time_cond_proj_dim"):
            raise UsageError(f"{self.name} does not support negative_prompt, because it is guidance-distilled.")
        return guidance

    def _choose_canvas(self, settings: GenerationSettings) -> _Canvas:
        image = settings.image
        if image is None:
            return _Canvas(settings.size or self._native_size)
        crop = None
        if settings.mask is not None:
            crop = compute_mask_crop(settings.mask, max(settings.size or self._native_size))
            image = image[crop]
        height, width = image.shape[:2]
        size = settings.size or compute_working_size(width, height, self._native_size, self._size_multiple)
        return _Canvas(size, crop)

    def _build_image_arguments(self, settings: GenerationSettings) -> dict[str, Any]:
        """Return the pipeline's arguments for the size, the initial image and the mask."""
        size = self._canvas.size
        width, height = size
        if settings.image is None:
            return {"width": width, "height": height}
        if settings.mask is not None:
            crop = self._canvas.crop
            assert crop is not None
            return {
                "image": Image.fromarray(resize_lanczos(settings.image[crop], size)),
                "mask_image": resize_mask_to_latent_grid(settings.mask[crop], size, self._vae_scale),
                "strength": settings.strength,
                "width": width,
                "height": height,
            }
        if settings.size:  # The requested aspect ratio may differ from the image's, so crop it.
            image = ImageOps.fit(Image.fromarray(settings.image), size, Image.Resampling.LANCZOS)
        else:
            image = Image.fromarray(resize_lanczos(settings.image, size))
        return {"image": image, "strength": settings.strength}

    def _check_memory(self, weight_bytes: int, device: str) -> None:
        width, height = self._canvas.size
        pixel_count = width * height
        decoder_channels = max(self._vae_config["block_out_channels"][:2])
        decoder_bytes = _BYTES_PER_DECODER_FEATURE * pixel_count * decoder_channels
        unet_channels = self._unet_config["block_out_channels"][0]
        unet_bytes = _BYTES_PER_UNET_FEATURE * pixel_count // self._vae_scale**2 * unet_channels
        required_bytes = weight_bytes + max(decoder_bytes, unet_bytes)
        check_available_memory(required_bytes, f"{self.name} at {width}x{height}", device)

    def _create_scheduler(self, settings: GenerationSettings) -> Any:
        from lookonce.generation.sampler import create_scheduler

        assert settings.steps is not None
        with self._checkpoint.translate_errors("read the scheduler"):
            # Unlike pixels, latents have no fixed range to clip to.
            config = self._checkpoint.read_config("scheduler") | {"clip_sample": False}
            return create_scheduler(settings.scheduler, config, settings.steps)

    def _load_tokenizers(self, settings: GenerationSettings) -> dict[str, Any]:
        """Return the tokenizers by component name, after checking that the prompts fit."""
        tokenizers = {}
        for component in self._checkpoint.component_classes:
            if not component.startswith("tokenizer"):
                continue
            tokenizer = self._checkpoint.load_component(component)
            encoder_config = self._checkpoint.read_config(component.replace("tokenizer", "text_encoder"))
            position_count = encoder_config.get("max_position_embeddings", _DEFAULT_MAX_TOKENS)
            # A tokenizer that was saved without a limit reports 1e30.
            tokenizer.model_max_length = min(tokenizer.model_max_length, position_count)
            _check_prompt_length(tokenizer, "prompt", settings.prompt)
            _check_prompt_length(tokenizer, "negative_prompt", settings.negative_prompt)
            tokenizers[component] = tokenizer
        return tokenizers

    def _load_pipeline(
        self, loaded_components: dict[str, Any], settings: GenerationSettings, *, use_bfloat16: bool
    ) -> Any:
        import diffusers
        import torch

        checkpoint = self._checkpoint
        components = dict(loaded_components)
        for component in checkpoint.component_classes.keys() - loaded_components.keys():
            dtype = torch.bfloat16 if use_bfloat16 and component == "unet" else torch.float32
            components[component] = checkpoint.load_component(component, torch_dtype=dtype)

        pipeline_class = getattr(diffusers, self._get_pipeline_class_name(settings))
        parameters = inspect.signature(pipeline_class).parameters
        # These two arguments are required even if the model has no such component.
        placeholders = dict.fromkeys(parameters.keys() & {"safety_checker", "feature_extractor"})
        flags = {
            name: value for name, value in checkpoint.index.items() if name in parameters and isinstance(value, bool)
        }
        with checkpoint.translate_errors("read the pipeline"):
            pipeline = pipeline_class(**(placeholders | flags | components)).to(self._device)
        pipeline.set_progress_bar_config(disable=True)
        return pipeline

    def _get_pipeline_class_name(self, settings: GenerationSettings) -> str:
        family = "StableDiffusionXL" if self._is_xl else "StableDiffusion"
        if settings.mask is not None:
            return f"{family}InpaintPipeline"
        if settings.image is not None:
            return f"{family}Img2ImgPipeline"
        return f"{family}Pipeline"

    def _generate_image(self, seed: int, settings: GenerationSettings) -> GeneratedImage:
        import torch

        strip_latents = []

        def handle_step_end(pipeline: Any, step: int, timestep: object, tensors: dict[str, Any]) -> dict[str, Any]:
            self.on_step(1)
            latents = tensors["latents"]
            if not latents.isfinite().all():
                raise ModelError(NON_FINITE_OUTPUT_MESSAGE)
            if settings.strip and step in np.linspace(0, pipeline.num_timesteps - 1, MAX_STRIP_LENGTH).round():
                strip_latents.append(latents.clone())
            return tensors

        output = self._pipeline(
            prompt=settings.prompt,
            negative_prompt=settings.negative_prompt,
            guidance_scale=settings.guidance,
            num_inference_steps=settings.steps,
            generator=torch.Generator().manual_seed(seed),
            callback_on_step_end=handle_step_end,
            **self._image_arguments,
        )
        canvas_image = np.asarray(output.images[0])
        image = self._postprocess_image(canvas_image, settings)
        if any(getattr(output, "nsfw_content_detected", None) or ()):
            return GeneratedImage(np.zeros_like(image), is_blocked=True)
        if not settings.strip:
            return GeneratedImage(image)
        return GeneratedImage(image, [*map(self._decode_latents, strip_latents[:-1]), canvas_image])

    def _decode_latents(self, latents: Any) -> ImageArray:
        vae = self._pipeline.vae
        # Some schedulers' intermediate latents have many times the scale that the decoder expects.
        latents = latents / latents.std().clamp(min=1)
        decoded = vae.decode(latents / vae.config.scaling_factor).sample[0]
        return to_uint8_images(decoded.float().cpu().numpy())

    def _postprocess_image(self, canvas_image: ImageArray, settings: GenerationSettings) -> ImageArray:
        """Map the pipeline's output back to the size of the input image, if there is one."""
        if settings.image is None:
            return canvas_image
        if settings.mask is not None:
            assert self._canvas.crop is not None
            return paste_inpainted_crop(settings.image, settings.mask, self._canvas.crop, canvas_image)
        height, width = settings.image.shape[:2]
        return resize_lanczos(canvas_image, settings.size or (width, height))


def _check_prompt_length(tokenizer: Any, option_name: str, text: str | None) -> None:
    """Reject a prompt that the pipeline would silently truncate."""
    max_tokens = tokenizer.model_max_length - tokenizer.num_special_tokens_to_add()
    token_ids = tokenizer(text or "", add_special_tokens=False).input_ids
    if len(token_ids) > max_tokens:
        excess_text = tokenizer.decode(token_ids[max_tokens : max_tokens + _QUOTED_TOKEN_COUNT])
        raise UsageError(
            f"{option_name} has {len(token_ids)} tokens, but the model's limit is {max_tokens}. "
            f"Truncate it before {excess_text!r}."
        )
