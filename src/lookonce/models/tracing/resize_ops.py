"""Traced image resizing that gives the same bytes as the Python preprocessing.

Images are (height, width, channels) uint8, and sizes are (width, height).
"""

import numpy as np

from lookonce.models.grids import STRIDES
from lookonce.models.tracing.tracer import TracedTensor, concatenate_tensors

#: OpenCV's interpolation weights are integers with this sum.
_WEIGHT_SCALE = 2048
#: The number of rows that are resized at once, so that a large image needs little additional memory.
_BAND_HEIGHT = 96


def trace_image_size(image: TracedTensor) -> TracedTensor:
    return image.shape[[1, 0]]


def trace_fitted_size(image: TracedTensor, max_size: TracedTensor) -> TracedTensor:
    """Return the largest size with the aspect ratio of `image` within `max_size`, which is a size or a scalar."""
    size = trace_image_size(image).astype(np.float64)
    scale = (max_size.astype(np.float64) / size).reduce("Min")
    return (size * scale).apply("Round").astype(np.int64).maximum(1)


def trace_bilinear_resize(image: TracedTensor, size: TracedTensor) -> TracedTensor:
    """Trace `cv2.resize` with its fixed-point rounding. ONNX's Resize differs by a gray level, which changes scores."""
    width = size[0]
    height = size[1]
    channel_count = image.shape[2]
    y_taps = _trace_taps(image.shape[0], height)
    row_shape = size.tracer.stack_scalars(width, channel_count)
    # Rows are flattened, because ONNX Runtime is slow to broadcast over so few channels.
    x_taps = [
        (indices, weights[:, None].apply("Expand", row_shape).reshape(-1))
        for indices, weights in _trace_taps(image.shape[1], width)
    ]

    def resize_horizontally(rows: TracedTensor) -> TracedTensor:
        left, right = (
            rows[:, indices].reshape(rows.shape[0], -1).astype(np.int32) * weights for indices, weights in x_taps
        )
        return (left + right) / 16

    def append_band(output: TracedTensor) -> list[TracedTensor]:
        band = output.get_next_block_indices(_BAND_HEIGHT, height)
        upper, lower = (
            resize_horizontally(image[indices[band]]) * weights[band][:, None] / 65536 for indices, weights in y_taps
        )
        return [concatenate_tensors([output, ((upper + lower + 2) / 4).astype(np.uint8)])]

    empty_output = image.new_tensor([]).reshape(0, width * channel_count)
    (resized,) = size.tracer.add_while_loop(lambda output: output.shape[0] < height, append_band, empty_output)
    return resized.reshape(height, width, channel_count)


def _trace_taps(input_length: TracedTensor, output_length: TracedTensor) -> list[tuple[TracedTensor, TracedTensor]]:
    """Return the indices and weights of the input pixels before and after each output sample."""
    one = input_length.new_tensor(1).astype(np.float64)
    step = one / (output_length.astype(np.float64) / input_length.astype(np.float64))
    centers = ((output_length.arange().astype(np.float64) + 0.5) * step - 0.5).astype(np.float32)
    floors = centers.apply("Floor")
    fractions = centers - floors
    taps = []
    for offset, weights in enumerate((fractions.new_tensor(1) - fractions, fractions)):
        indices = (floors.astype(np.int64) + offset).maximum(0).minimum(input_length - 1)
        taps.append((indices, (weights * _WEIGHT_SCALE).apply("Round").astype(np.int32)))
    return taps


def trace_pillow_resize(image: TracedTensor, size: TracedTensor) -> TracedTensor:
    """Trace `preprocessing.resize_with_pillow`. The output is (1, 3, height, width) uint8."""
    channels_first = image[:, :, :3].apply("Transpose", perm=[2, 0, 1])[None]
    output_shape = size.tracer.stack_scalars(1, 3, size[1], size[0])
    return channels_first.apply("Resize", None, None, output_shape, mode="linear", antialias=1, exclude_outside=1)


def round_up_to_multiple(size: TracedTensor, multiple: int) -> TracedTensor:
    return (size + (multiple - 1)) / multiple * multiple


def trace_padding(image: TracedTensor, offset: TracedTensor, size: TracedTensor, fill: int) -> TracedTensor:
    """Return an RGB image of `size` that is `fill` except for `image`, whose top left corner is at `offset`."""
    before = offset[[1, 0]]
    after = (size - trace_image_size(image) - offset)[[1, 0]]
    return image[:, :, :3].apply("Pad", concatenate_tensors([before, after]), np.uint8(fill), [0, 1])


def trace_letterbox(image: TracedTensor, max_size: TracedTensor, fill: int = 0) -> tuple[TracedTensor, TracedTensor]:
    """Trace `affine.letterbox_image` for a grid detector. Also return the x and y scales back to `image`."""
    size = trace_fitted_size(image, max_size)
    (reduced,) = image.tracer.add_while_loop(
        lambda current: (trace_image_size(current) - size * 2).reduce("Max") > 0,
        lambda current: [trace_bilinear_resize(current, size * 2)],
        image,
    )
    padded = trace_padding(
        trace_bilinear_resize(reduced, size), size * 0, round_up_to_multiple(size, STRIDES[-1]), fill
    )
    return padded, trace_image_size(image).astype(np.float32) / size.astype(np.float32)
