"""Tiny diffusers pipelines with random weights, saved in the layout of published models."""

import string

import diffusers
import torch
import transformers
from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

_TRANSFORMER_CONFIG = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
_SCHEDULER_CONFIG = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}


def create_torch_generators(images):
    """Return a torch generator for the seed in each image's metadata."""
    return [torch.Generator().manual_seed(int(image.info["seed"])) for image in images]


def save_ddpm_pipeline(directory, **unet_overrides):
    """Save and return a DDPM pipeline for 16x16 images."""
    torch.manual_seed(0)
    config = {
        "sample_size": 16,
        "block_out_channels": (16, 32),
        "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
        "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
        "layers_per_block": 1,
        "norm_num_groups": 4,
    }
    unet = diffusers.UNet2DModel(**(config | unet_overrides)).eval()
    for name, parameter in unet.named_parameters():
        if "norm" in name:  # The initial values of 1 and 0 would hide a bug in the affine transform.
            parameter.data += 0.2 * torch.randn_like(parameter)
    pipeline = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())
    pipeline.save_pretrained(directory)
    return pipeline


def save_stable_diffusion_pipeline(directory, *, inpainting=False, xl=False, block_all_images=False):
    """Save and return a Stable Diffusion pipeline for 64x64 images. Each letter of a prompt is one token."""
    torch.manual_seed(0)
    letter_tokens = [letter + suffix for letter in string.ascii_lowercase for suffix in ("", "</w>")]
    vocabulary = {token: index for index, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letter_tokens])}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77)
    text_config = transformers.CLIPTextConfig(
        **_TRANSFORMER_CONFIG, vocab_size=len(vocabulary), projection_dim=16, bos_token_id=0, eos_token_id=1
    )
    components = {
        "tokenizer": tokenizer,
        "text_encoder": transformers.CLIPTextModel(text_config).eval(),
        "unet": _create_conditional_unet(inpainting=inpainting, xl=xl),
        "vae": diffusers.AutoencoderKL(
            block_out_channels=(8,) * 4,
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            norm_num_groups=4,
        ),
    }
    if xl:
        pipeline = diffusers.StableDiffusionXLPipeline(
            **components,
            tokenizer_2=tokenizer,
            text_encoder_2=transformers.CLIPTextModelWithProjection(text_config).eval(),
            scheduler=diffusers.EulerDiscreteScheduler(**_SCHEDULER_CONFIG),
        )
    else:
        pipeline_class = diffusers.StableDiffusionInpaintPipeline if inpainting else diffusers.StableDiffusionPipeline
        pipeline = pipeline_class(
            **components,
            scheduler=diffusers.PNDMScheduler(**_SCHEDULER_CONFIG, skip_prk_steps=True),
            safety_checker=_create_safety_checker(block_all_images=block_all_images),
            feature_extractor=transformers.CLIPImageProcessor(size=32, crop_size=32),
        )
    pipeline.save_pretrained(directory)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def _create_conditional_unet(*, inpainting, xl):
    xl_config = {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 4,
        "projection_class_embeddings_input_dim": 6 * 4 + 16,
    }
    return diffusers.UNet2DConditionModel(
        sample_size=8,
        in_channels=9 if inpainting else 4,
        block_out_channels=(8, 16),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=32 if xl else 16,
        **(xl_config if xl else {}),
    )


def _create_safety_checker(*, block_all_images):
    vision_config = _TRANSFORMER_CONFIG | {"image_size": 32, "patch_size": 16}
    config = transformers.CLIPConfig(text_config=_TRANSFORMER_CONFIG, vision_config=vision_config)
    safety_checker = StableDiffusionSafetyChecker(config).eval()
    # These are thresholds on a cosine similarity, so -2 is always exceeded and 2 never is.
    safety_checker.concept_embeds_weights.fill_(-2 if block_all_images else 2)
    return safety_checker
