"""The denoising network of a diffusion model, built on diffusers' `UNet2DModel`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from lookonce.training.networks.base import ExportableNetwork, InputSpec
from lookonce.training.networks.encoder_decoder import pad_to_multiple

#: The lower bound on the noise level in the velocity's denominator. Below it, part of the input passes through.
_MIN_NOISE_LEVEL = 0.08
_POSITION_EMBEDDING_SIZE = 16


class PatchDenoiser(ExportableNetwork):
    """Predicts the velocity of noisy (N, *image_shape) images.

    The U-Net receives patches of pixels as channels, which takes a sixteenth of the computation for 4x4 patches. It
    predicts the clean image, because passing the noise of a full patch through would use most of its channels.

    Args:
        image_shape: Channels, height and width.
        class_count: The number of classes. The label `class_count` means unconditional.
    """

    def __init__(self, image_shape: Sequence[int], class_count: int) -> None:
        from diffusers import UNet2DModel

        super().__init__()
        self._image_shape = image_shape
        longer_side = max(image_shape[1:])
        self._patch_size = 4 if longer_side > 16 else 2
        if longer_side > 16:
            hidden_channels = 96
        elif longer_side > 8:
            hidden_channels = 48
        else:
            hidden_channels = 16
        level_count = max(1, math.ceil(math.log2(longer_side / self._patch_size / 4)))
        self._size_multiple = self._patch_size * 2 ** (level_count - 1)
        padded_sizes = [math.ceil(size / self._size_multiple) * self._size_multiple for size in image_shape[1:]]
        grid_shape = [size // self._patch_size for size in padded_sizes]
        patch_channels = image_shape[0] * self._patch_size**2
        # Convolutions are slow to learn absolute position without an embedding.
        self.position_embedding = nn.Parameter(torch.randn(1, _POSITION_EMBEDDING_SIZE, *grid_shape))
        self.unet = UNet2DModel(
            in_channels=patch_channels + _POSITION_EMBEDDING_SIZE,
            out_channels=patch_channels,
            block_out_channels=(hidden_channels,) * level_count,
            down_block_types=("DownBlock2D",) * level_count,
            up_block_types=("UpBlock2D",) * level_count,
            layers_per_block=1,
            norm_num_groups=1,  # on a CPU, 8 groups make a step 50% slower
            add_attention=False,
            num_class_embeds=class_count + 1,
        )

    def forward(self, images: Tensor, timesteps: Tensor, labels: Tensor) -> Tensor:
        _, height, width = self._image_shape
        padded = pad_to_multiple(images, self._image_shape, self._size_multiple)
        patches = functional.pixel_unshuffle(padded, self._patch_size)
        patches = torch.cat([patches, self.position_embedding.expand(patches.shape[0], -1, -1, -1)], 1)
        patches = self.unet(patches.contiguous(memory_format=torch.channels_last), timesteps, labels).sample
        clean_images = functional.pixel_shuffle(patches, self._patch_size)[:, :, :height, :width].float()
        # The cosine schedule with 1,000 timesteps and an offset of 0.008: the noise level is the sine of this angle.
        angles = ((timesteps + 9) * (math.pi / 2 / 1008)).view(-1, 1, 1, 1)
        return (angles.cos() * images - clean_images) / angles.sin().clamp(min=_MIN_NOISE_LEVEL)

    def get_input_specs(self) -> dict[str, InputSpec]:
        return {
            "images": InputSpec(torch.zeros(2, *self._image_shape), {0: "images"}),
            "timesteps": InputSpec(torch.zeros(2), {0: "timesteps"}),
            "classes": InputSpec(torch.zeros(2, dtype=torch.int64), {0: "classes"}),
        }

    def forward_inference(self, *inputs: Tensor) -> dict[str, Tensor]:
        return {"velocity": self(*inputs)}
