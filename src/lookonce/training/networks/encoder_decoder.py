"""The convolutional encoder and decoder that the autoencoder and the GAN share.

`image_shape` is always (channels, height, width), and images are in [-1, 1].
"""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

#: Images are halved until their longer side is at most this many pixels.
_MAX_BOTTLENECK_SIZE = 8
#: Wider layers learn no more in the same time.
_MAX_CHANNELS = 128
_MIN_CHANNELS = 16


class ConvDecoder(nn.Module):
    """Maps (N, latent_size) vectors to (N, *image_shape) images."""

    def __init__(self, latent_size: int, image_shape: Sequence[int]) -> None:
        super().__init__()
        channels, self._height, self._width = image_shape
        widths = _compute_level_widths(image_shape)[::-1]
        stride = 2 ** len(widths)
        self._projected_shape = (math.ceil(self._height / stride), math.ceil(self._width / stride), widths[0])
        self.projection = nn.Linear(latent_size, math.prod(self._projected_shape))

        convs: list[nn.Conv2d | nn.ConvTranspose2d] = [nn.Conv2d(widths[0], widths[0], 3, padding=1, bias=False)]
        for in_channels, out_channels in pairwise(widths):
            convs.append(nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1, bias=False))
        self.layers = nn.Sequential(nn.BatchNorm2d(widths[0]), nn.ReLU(inplace=True))
        for conv in convs:
            self.layers.extend([conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU(inplace=True)])
        self.layers.extend([nn.Conv2d(widths[-1], 4 * channels, 3, padding=1), nn.PixelShuffle(2)])

    def forward(self, latents: Tensor) -> Tensor:
        features = self.projection(latents).view(-1, *self._projected_shape).permute(0, 3, 1, 2)
        images = self.layers(features)
        return images[:, :, : self._height, : self._width].float().tanh()


class ConvEncoder(nn.Module):
    """Maps (N, *image_shape) images to (N, cell_count, out_channels) features.

    Attributes:
        out_channels: The number of features per cell.
        feature_count: The number of features per image.
    """

    def __init__(self, image_shape: Sequence[int], *, batch_norm: bool) -> None:
        super().__init__()
        widths = _compute_level_widths(image_shape)
        self._image_shape = image_shape
        self._size_multiple = 2 ** len(widths)
        self.out_channels = widths[-1]
        cell_count = math.prod(math.ceil(size / self._size_multiple / 2) for size in image_shape[1:])
        self.feature_count = self.out_channels * cell_count

        convs = []
        for in_channels, out_channels in pairwise([image_shape[0], *widths]):
            convs.append(nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=1))
        convs.append(nn.Conv2d(self.out_channels, self.out_channels, 3, stride=2, padding=1))
        self.layers = nn.Sequential()
        for conv in convs:
            self.layers.append(conv)
            if batch_norm:
                self.layers.append(nn.BatchNorm2d(conv.out_channels))
            self.layers.append(nn.LeakyReLU(0.2, inplace=True))

    def forward(self, images: Tensor) -> Tensor:
        features = self.layers(pad_to_multiple(images, self._image_shape, self._size_multiple))
        return features.permute(0, 2, 3, 1).flatten(1, 2)


def pad_to_multiple(images: Tensor, image_shape: Sequence[int], multiple: int) -> Tensor:
    """Replicate the right and bottom edges of `images` until their sides are multiples of `multiple`."""
    bottom = -image_shape[1] % multiple
    right = -image_shape[2] % multiple
    if not bottom and not right:
        return images
    return functional.pad(images, (0, right, 0, bottom), "replicate")


def _compute_level_widths(image_shape: Sequence[int]) -> list[int]:
    """Return the channel count after every halving of the resolution, starting at the highest resolution."""
    longer_side = max(image_shape[1:])
    level_count = max(1, math.ceil(math.log2(longer_side / _MAX_BOTTLENECK_SIZE)))
    bottleneck_channels = min(2 * 2 ** math.ceil(math.log2(longer_side)), _MAX_CHANNELS)
    return [max(bottleneck_channels >> level, _MIN_CHANNELS) for level in reversed(range(level_count))]
