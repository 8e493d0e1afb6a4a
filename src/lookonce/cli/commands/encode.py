"""`lookonce encode`: write an autoencoder's latent code for each image."""

import argparse
from pathlib import Path

from lookonce.cli.console import logger
from lookonce.cli.latent_codec import CodecOperation, add_codec_arguments, convert_files
from lookonce.errors import SourceError, UsageError
from lookonce.media.images import read_image
from lookonce.media.sources import list_sources
from lookonce.models.trained.autoencoder import Autoencoder
from lookonce.models.trained.latent_code import CODE_SUFFIX, LatentCode
from lookonce.system.filesystem import format_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_codec_arguments(parser, "IMAGE", "an image, a directory or a glob", "a .code file, or a directory")


def run(arguments: argparse.Namespace) -> bool:
    sources = []
    for source in list_sources(arguments.sources):
        if source.source_type in ("image", "unreadable"):
            sources.append(source)
        elif source.root_directory:
            logger.warning(f"{source.name} is a video, and is skipped.")
        else:
            raise UsageError(f"{source.name} is not an image file, and encode takes only image files.")
    if not sources:
        raise UsageError("There are no images to encode.")
    return convert_files(CodecOperation("encode", CODE_SUFFIX, _encode_file), sources, arguments)


def _encode_file(autoencoder: Autoencoder, path: Path) -> tuple[LatentCode, bytes]:
    image = read_image(path)
    try:
        code = autoencoder.encode_image(image)
    except SourceError as error:
        raise SourceError(f"{format_path(path)}: {error}") from error
    return code, bytes(code)
