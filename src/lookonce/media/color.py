"""Conversions to 8-bit sRGB: HDR tone mapping, bit depth, transparency and ICC profiles."""

import io
from functools import cache

import cv2
import numpy as np
from PIL import Image

from lookonce.geometry.arrays import Array, ImageArray

#: The codes of the two HDR transfer functions in ITU-T H.273, which FFmpeg's `color_trc` follows.
_TRANSFER_PQ = 16
_TRANSFER_HLG = 18
_REFERENCE_WHITE_NITS = 203
_DISPLAY_GAMMA = 2.4
_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
#: Samples above this quantile can come from stuck sensor cells.
_PEAK_QUANTILE = 0.999
#: A maximum that exceeds that quantile by this factor is treated as an outlier.
_OUTLIER_RATIO = 8


def tone_map_hdr(image: ImageArray, transfer_function: int) -> ImageArray:
    """Map HDR video, which phones record by default, to the standard dynamic range.

    The curves are those of ITU-R BT.2100. The primaries are converted after the curve instead of in linear light,
    which is close enough and far faster. FFmpeg's own tone mapping takes a second to start, and ten times as long
    for each frame.

    Args:
        image: A (height, width, 3) uint8 RGB image.
        transfer_function: FFmpeg's `color_trc` of the frame. Unless it is PQ or HLG, `image` is returned unchanged.
    """
    if transfer_function not in (_TRANSFER_PQ, _TRANSFER_HLG):
        return image
    tone_mapped = cv2.LUT(image, _build_tone_curve(transfer_function))
    return cv2.transform(tone_mapped, _BT2020_TO_BT709)


def scale_to_uint8(samples: Array) -> Array:
    """Scale high-bit-depth `samples` to uint8, with the same shape.

    Unsigned integers are scaled by the number of bits in use, so that 12 bits stored in 16 are not black. Floats are
    scaled from 0-1 or 0-255 if they fit. Anything else is scaled from its own range.
    """
    is_float = samples.dtype.kind == "f"
    if is_float:
        samples = np.nan_to_num(samples.astype(np.float32), posinf=0, neginf=0)
    black_level = min(float(samples.min()), 0.0)
    white_level = float(samples.max())
    if black_level == 0 and not is_float:
        peak_value = estimate_peak_value(samples)
        if peak_value < white_level / _OUTLIER_RATIO:
            white_level = peak_value
        bit_depth = max(8, int(white_level).bit_length())
        white_level = 2**bit_depth - 1
    elif black_level == 0 and white_level <= 255:
        white_level = 1.0 if white_level <= 1 else 255.0
    scale = 255 / ((white_level - black_level) or 1)
    return cv2.convertScaleAbs(samples.astype(np.float32), alpha=scale, beta=-black_level * scale)


def estimate_peak_value(samples: Array) -> float:
    """Return the maximum of an image's `samples`, excluding the few outliers from stuck sensor cells."""
    return float(np.quantile(samples[::2, ::2], _PEAK_QUANTILE))


def composite_on_white(image: Array) -> ImageArray:
    """Blend a (height, width, 4) uint8 image over white, and return its three color channels."""
    foreground = Image.fromarray(image)
    background = Image.new("RGB", foreground.size, "white")
    background.paste(foreground, mask=foreground)
    return np.asarray(background)


def convert_to_srgb(image: Image.Image) -> Image.Image:
    """Convert `image` to RGB, through its ICC profile if it has a usable one."""
    from PIL import ImageCms

    profile = image.info.get("icc_profile")
    if not profile:
        return image.convert("RGB")
    try:
        srgb_profile = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb_profile, outputMode="RGB") or image
    except ImageCms.PyCMSError:  # Image viewers also ignore a profile that does not match the image.
        return image.convert("RGB")


@cache
def _build_tone_curve(transfer_function: int) -> Array:
    """Return a lookup table from the 256 HDR code values to SDR code values."""
    signal = np.arange(256) / 255
    nits = _decode_hlg(signal) if transfer_function == _TRANSFER_HLG else _decode_pq(signal)
    luminance = nits / _REFERENCE_WHITE_NITS
    highlight_rolloff = 1 - 0.5 * np.exp(1 - 2 * luminance)
    luminance = np.where(luminance < 0.5, luminance, highlight_rolloff)
    return (255 * luminance ** (1 / _DISPLAY_GAMMA)).round().astype(np.uint8)


def _decode_hlg(signal: Array) -> Array:
    """Return the luminance in nits on a display with a peak of 1000 nits."""
    logarithmic_part = (np.exp((signal - 0.559911) / 0.178833) + 0.284669) / 12
    scene_light = np.where(signal <= 0.5, signal**2 / 3, logarithmic_part)
    return 1000 * scene_light**1.2


def _decode_pq(signal: Array) -> Array:
    """Return the luminance in nits."""
    root = signal ** (1 / 78.84375)
    ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return 10_000 * ratio ** (1 / 0.1593017578125)
