"""Builds images and videos for tests."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

import lookonce as lo

_SAMPLE_RATE = 48000


def load_photo(path=lo.SAMPLE, width=None):
    """Return the image at `path` as an RGB array, resized to `width` if that is set."""
    image = Image.open(path).convert("RGB")
    if width:
        image = image.resize((width, image.height * width // image.width))
    return np.array(image)


def make_noise_images(count, width=64, height=48):
    return list(np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8))


def write_video(path, images, rate=25, times_ms=None, codec="libx264", audio=None, prepare=None, **open_options):
    """Encode the RGB `images` to `path`, and return `path`.

    Args:
        times_ms: A timestamp for each image, for a variable frame rate.
        audio: The codec name, start time and beep time, in seconds, of an audio stream.
        prepare: Called with the video stream before encoding starts.
    """
    with av.open(str(path), "w", **open_options) as container:
        stream = container.add_stream(codec, rate)
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        stream.cctx.pix_fmt = "yuv420p"
        stream.cctx.time_base = Fraction(1, 1000) if times_ms else 1 / Fraction(rate)
        if prepare:
            prepare(stream)
        packets = []
        if audio:
            end_time = times_ms[-1] / 1000 if times_ms else len(images) / rate
            packets += _encode_beep(container, *audio, end_time)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
            frame.pts = times_ms[index] if times_ms else index
            frame.time_base = stream.cctx.time_base
            packets += stream.encode(frame)
        packets += stream.encode(None)
        container.mux(sorted(packets, key=lambda packet: float(packet.dts * packet.time_base)))
    return path


def _encode_beep(container, codec, start_time, beep_time, end_time):
    stream = container.add_stream(codec, _SAMPLE_RATE, layout="mono")
    times = start_time + np.arange(round((end_time - start_time) * _SAMPLE_RATE)) / _SAMPLE_RATE
    is_beep = (times >= beep_time) & (times < beep_time + 0.1)
    samples = np.sin(times * 2 * np.pi * 880) * is_beep * 20000
    frame = av.AudioFrame.from_ndarray(samples.astype(np.int16)[None], format="s16", layout="mono")
    frame.sample_rate = _SAMPLE_RATE
    frame.pts = round(start_time * _SAMPLE_RATE)
    frame.time_base = Fraction(1, _SAMPLE_RATE)
    return [*stream.encode(frame), *stream.encode(None)]


def read_frame_times(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)]
