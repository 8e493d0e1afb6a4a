"""Temporary storage for the images and videos that the Live page opens.

PyAV is slow to import, so the modules that use it are imported with the first video.
"""

import secrets
from collections.abc import AsyncIterable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from lookonce.errors import SourceError
from lookonce.media.images import IMAGE_SUFFIXES, diagnose_unreadable_file, is_still_image, to_rgb_array
from lookonce.media.sources import VIDEO_SUFFIXES
from lookonce.server.errors import HttpError
from lookonce.server.images import MAX_IMAGE_BYTES, check_pixel_count, decode_uploaded_image
from lookonce.server.state import ServerState
from lookonce.structures.frame import Frame

MAX_VIDEO_BYTES = 4_000_000_000
#: A page that is closed abruptly does not delete its upload. Above this count, the oldest is deleted.
MAX_STORED_UPLOADS = 16
_MAX_NAME_LENGTH = 255
_KEY_BYTES = 12
#: FFmpeg also reads playlists, which could refer to other files or to URLs.
_ALLOWED_CONTAINERS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,m4v,flv,asf,ogg,mxf,dv,gif,ivf,h264,hevc,mjpeg,yuv4mpegpipe"
)


class Upload:
    """One uploaded file, in its own temporary directory.

    Attributes:
        name: The client's file name. Only its suffix, if that is a known one, is used in a path.
        key: The random identifier by which streams refer to it.
        path: The temporary file.
        is_video: Set by `probe_file`, like the following attributes.
        frame_count: The approximate frame count of a video, if its header has one.
        frame_size: The width and height of the first frame.
    """

    def __init__(self, name: str) -> None:
        self.name = name[:_MAX_NAME_LENGTH]
        self.key = secrets.token_urlsafe(_KEY_BYTES)
        self._directory = TemporaryDirectory(prefix="lookonce-", ignore_cleanup_errors=True)
        suffix = PurePosixPath(self.name).suffix.lower()
        if suffix not in VIDEO_SUFFIXES and suffix not in IMAGE_SUFFIXES:
            suffix = ""
        self.path = Path(self._directory.name, f"upload{suffix}")
        self.is_video = False
        self.frame_count: int | None = None
        self.frame_size = (0, 0)

    def probe_file(self) -> None:
        """Detect the file's type and size, and decode its first frame.

        Raises:
            HttpError: If the file exceeds a limit, or is an image in an unsupported format.
            SourceError: If it cannot be decoded.
        """
        self.is_video = self.path.suffix in VIDEO_SUFFIXES or not is_still_image(self.path)
        if self.is_video:
            self._probe_video_header()
        elif self.path.stat().st_size > MAX_IMAGE_BYTES:
            message = f"{self.name}: exceeds the limit of {MAX_IMAGE_BYTES / 1e6:g} MB for an image."
            raise HttpError(HTTPStatus.CONTENT_TOO_LARGE, message)
        with closing(self.iterate_frames()) as frames:
            height, width = to_rgb_array(next(frames)).shape[:2]
        self.frame_size = (width, height)

    def iterate_frames(self) -> Generator[Frame]:
        """Yield the image, or every frame of the video."""
        with self.hide_temp_path():
            if self.is_video:
                from lookonce.media.video_reader import read_video

                yield from read_video(self.path, self.name)
                return
            with self.path.open("rb") as file:
                image = decode_uploaded_image(file, self.name)
            yield Frame(self.name, image=image)

    @contextmanager
    def hide_temp_path(self) -> Iterator[None]:
        """Replace the temporary path with the client's file name in the errors of the block."""
        try:
            yield
        except OSError as error:
            raise SourceError(str(error).replace(str(self.path), self.name)) from None

    def delete_file(self) -> None:
        """Delete the file and its directory."""
        self._directory.cleanup()

    def _probe_video_header(self) -> None:
        """Check the container format and the frame size, and only then let a reader open the file."""
        import av

        from lookonce.media.decoding import select_video_stream
        from lookonce.media.video_reader import estimate_frame_count

        try:
            with av.open(str(self.path), container_options={"format_whitelist": _ALLOWED_CONTAINERS}) as container:
                codec_context = select_video_stream(container).cctx
                check_pixel_count(self.name, codec_context.width, codec_context.height)
        except av.FFmpegError:
            reason = diagnose_unreadable_file(self.path, "an image or video in a supported format, or it is truncated")
            raise SourceError(f"{self.name}: {reason}") from None
        except SourceError as error:
            raise SourceError(f"{self.name}: {error}") from None
        self.frame_count = estimate_frame_count(self.path)


class UploadStore:
    """The newest `MAX_STORED_UPLOADS` uploads. All are deleted when the server stops."""

    def __init__(self, state: ServerState) -> None:
        self._state = state
        self._uploads: dict[str, Upload] = {}
        state.exit_stack.callback(self._remove_all_uploads)

    def get_upload(self, key: str) -> Upload:
        """Return the upload with that key, or raise an `HttpError` with status 410."""
        if key not in self._uploads:
            raise HttpError(HTTPStatus.GONE, "The uploaded file is no longer on the server. Open it again.")
        return self._uploads[key]

    async def add_upload(self, name: str, chunks: AsyncIterable[bytes]) -> Upload:
        """Store and probe a file. If that fails, nothing stays on disk."""
        upload = Upload(name)
        with ExitStack() as cleanup:
            cleanup.callback(upload.delete_file)
            with upload.path.open("wb") as file:
                async for chunk in chunks:
                    file.write(chunk)
            await self._state.run_in_worker(upload.probe_file)
            cleanup.pop_all()
        if len(self._uploads) >= MAX_STORED_UPLOADS:
            oldest_key = next(iter(self._uploads))
            self.remove_upload(oldest_key)
        self._uploads[upload.key] = upload
        return upload

    def remove_upload(self, key: str) -> None:
        """Delete an upload. An unknown key is ignored."""
        if upload := self._uploads.pop(key, None):
            upload.delete_file()

    def _remove_all_uploads(self) -> None:
        for key in list(self._uploads):
            self.remove_upload(key)
