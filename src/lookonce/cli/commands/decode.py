"""`lookonce decode`: reconstruct the image of each latent code file."""

import argparse
import glob
import io
from pathlib import Path

from lookonce.cli.latent_codec import CodecOperation, add_codec_arguments, convert_files
from lookonce.media.sources import Source, natural_sort_key
from lookonce.models.trained.autoencoder import Autoencoder
from lookonce.models.trained.latent_code import CODE_SUFFIX, LatentCode
from lookonce.system.filesystem import expand_user_path, format_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_codec_arguments(parser, "CODE", "a code file from this model, a directory or a glob", "a .png, or a directory")


def run(arguments: argparse.Namespace) -> bool:
    sources = [source for raw_path in arguments.sources for source in _list_code_files(raw_path)]
    return convert_files(CodecOperation("decode", ".png", _decode_file), sources, arguments)


def _list_code_files(raw_path: str) -> list[Source]:
    path = expand_user_path(raw_path)
    if path.is_file():
        return [Source("image", format_path(path), path)]
    directory = path if raw_path and path.is_dir() else None
    matches = directory.rglob("*") if directory else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    code_paths = sorted(filter(_is_code_file, matches), key=natural_sort_key)
    if not code_paths:
        cause = (
            f"there are no {CODE_SUFFIX} files in this directory" if directory else "there is no such file or directory"
        )
        return [Source("unreadable", raw_path, value=f"{format_path(path)}: {cause}")]
    return [Source("image", format_path(code_path), code_path, directory) for code_path in code_paths]


def _is_code_file(path: Path) -> bool:
    return path.suffix.lower() == CODE_SUFFIX and not path.name.startswith(".") and path.is_file()


def _decode_file(autoencoder: Autoencoder, path: Path) -> tuple[LatentCode, bytes]:
    code = autoencoder.read(path)
    buffer = io.BytesIO()
    autoencoder.decode_code(code).save(buffer, "PNG")
    return code, buffer.getvalue()
