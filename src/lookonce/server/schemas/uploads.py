"""The schema of `/uploads`."""

from typing import Annotated, TypedDict

from pydantic import Field


class UploadInfo(TypedDict):
    """A stored image or video."""

    upload: Annotated[str, Field(description="The key to pass to a stream as `upload`")]
    video: bool
    frames: Annotated[int | None, Field(description="The approximate frame count, if a video's header has one")]
    size: Annotated[tuple[int, int], Field(description="The width and height of the first frame, in pixels")]
