"""Images on a web server or on object storage."""

import shutil
import tempfile
from pathlib import Path

from lookonce.errors import SourceError
from lookonce.geometry.arrays import ImageArray
from lookonce.media.images import read_image
from lookonce.media.sources import Source
from lookonce.system.download import download_file

_MAX_DOWNLOAD_BYTES = 1_000_000_000


def read_remote_image(source: Source) -> ImageArray:
    """Download and decode the image of a source that has a URL or a storage object.

    Returns:
        An upright (height, width, 3) uint8 RGB array.

    Raises:
        SourceError: The image cannot be downloaded or decoded. The message starts with the name of the source.
    """
    with tempfile.TemporaryDirectory() as directory:
        temp_path = Path(directory) / "image"
        try:
            if source.storage_object:
                with source.storage_object.open_file() as remote_file, temp_path.open("wb") as temp_file:
                    shutil.copyfileobj(remote_file, temp_file)
            else:
                download_file(str(source.value), temp_path, source.name, _MAX_DOWNLOAD_BYTES)
        except OSError as error:
            raise SourceError(f"{source.name}: {error}") from None
        return read_image(temp_path, source.name)
