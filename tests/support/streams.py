"""Mock cameras that stream over HTTP, and a reader that keeps the frames before an error."""

import io
import time
from contextlib import closing
from itertools import islice

from PIL import Image

from lookonce.errors import SourceError
from lookonce.media.sources import list_sources
from lookonce.media.video_sources import open_video_source
from tests.support.media import load_photo


def encode_mjpeg_part(width=128, has_length=True):
    jpeg = io.BytesIO()
    Image.fromarray(load_photo(width=width)).save(jpeg, "JPEG")
    length_header = f"Content-Length: {jpeg.tell()}\r\n" if has_length else ""
    return f"--frame\r\nContent-Type: image/jpeg\r\n{length_header}\r\n".encode() + jpeg.getvalue() + b"\r\n"


def send_stream(request, chunks, interval_seconds=0.1, content_type="multipart/x-mixed-replace; boundary=frame"):
    """Send a response of unknown length, pausing after each of `chunks`."""
    request.send_response(200)
    request.send_header("Content-Type", content_type)
    request.end_headers()
    for chunk in chunks:
        request.wfile.write(chunk)
        time.sleep(interval_seconds)


def send_mjpeg(request, frame_count, width=128):
    send_stream(request, [encode_mjpeg_part(width)] * frame_count)


def open_frames(url):
    """Return the frames of `url`, as a context manager that closes the connection."""
    (source,) = list_sources(url)
    frames, _ = open_video_source(source, frame_stride=1)
    return closing(frames)


def read_frames(url, max_count=None):
    with open_frames(url) as frames:
        return list(islice(frames, max_count))


def read_until_gap(frames, max_count=200):
    """Return the first frame that follows a gap."""
    for frame in islice(frames, max_count):
        if frame.gap:
            return frame
    raise AssertionError("No frame has a gap.")


def read_frames_until_error(url):
    """Return the frames of `url`, and the message of the `SourceError` that must follow them."""
    frames = []
    try:
        with open_frames(url) as iterator:
            for frame in iterator:
                frames.append(frame)
    except SourceError as error:
        return frames, str(error)
    raise AssertionError(f"The source ended without an error, after {len(frames)} frames.")
