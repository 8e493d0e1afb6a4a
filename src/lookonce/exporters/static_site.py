"""The files of a static web page that runs a detector."""

import base64
import hashlib
import io
import json
import tarfile
from collections.abc import Mapping
from importlib.metadata import distributions
from pathlib import Path

from PIL import Image, ImageDraw

from lookonce.models.importers.exported_detector import ExportMetadata
from lookonce.models.model_files import MODEL_FILENAME
from lookonce.registry.cache import fetch_weights
from lookonce.registry.specs import UrlFile
from lookonce.visualization.browser_style import build_style_module

ORT_WEB = UrlFile(
    "onnxruntime-web-1.31.1.tgz",
    34586352,
    "bdccdb9fbb9ab537247c0c734e9b1d2b1b338b4f2a09faa58f0dc1cfa27c312c",
    "https://registry.npmjs.org/onnxruntime-web/-",
)
#: The site's filename for each member of that archive. Some hosts serve .mjs with a MIME type that browsers reject.
_RUNTIME_FILENAMES = {
    "package/dist/ort.wasm.min.mjs": "ort.js",
    "package/dist/ort-wasm-simd-threaded.mjs": "ort-wasm.js",
    "package/dist/ort-wasm-simd-threaded.wasm": "ort.wasm",
}
_PAGE_DIRECTORY = Path(__file__).parent / "page"
_LICENSE_DIRECTORY = Path(__file__).parent / "licenses"
_APP_STATIC_DIRECTORY = Path(__file__).parents[1] / "server" / "static"
#: The files that the page shares with the app of `lookonce serve`.
_APP_FILENAMES = ("style.css", "dom.js", "overlay.js", "icon.svg")
_SERVICE_WORKER_FILENAME = "offline.js"
_BACKGROUND_COLOR = "#12161d"
_ACCENT_COLOR = "#40e0aa"
#: Tells a browser that a text file is UTF-8, even if the server sends no charset.
_BYTE_ORDER_MARK = "\ufeff"


def build_site_files(metadata: ExportMetadata, onnx_content: bytes) -> dict[str, bytes]:
    """Return the content of every file of the site, by filename. This downloads ONNX Runtime Web if necessary."""
    static_paths = sorted(_PAGE_DIRECTORY.glob("[!.]*")) + [_APP_STATIC_DIRECTORY / name for name in _APP_FILENAMES]
    files = {path.name: path.read_bytes() for path in static_paths}
    files |= _extract_runtime_files()
    files |= {
        MODEL_FILENAME: onnx_content,
        "model.json": metadata.to_json().encode(),
        "scheme.js": build_style_module().encode(),
        "manifest.json": _build_web_manifest(metadata),
        "icon.png": _render_icon(),
        "licences.txt": _build_license_text(metadata).encode(),
    }
    worker_source = files.pop(_SERVICE_WORKER_FILENAME)
    files[_SERVICE_WORKER_FILENAME] = _build_worker_header(files) + worker_source
    return files


def _extract_runtime_files() -> dict[str, bytes]:
    files = {}
    with tarfile.open(fetch_weights(ORT_WEB), "r|gz") as archive:
        for member in archive:
            if member.name in _RUNTIME_FILENAMES and (stream := archive.extractfile(member)):
                files[_RUNTIME_FILENAMES[member.name]] = stream.read()
    return files


def _build_worker_header(files: Mapping[str, bytes]) -> bytes:
    """Return the JavaScript constants that list `files` for the service worker.

    A browser detects an update by fetching the service worker again, so it must change whenever any file does.
    """
    entries = {name: [_compute_integrity(content), len(content)] for name, content in files.items()}
    version = _compute_integrity(repr(entries).encode())
    return f"const VERSION = {json.dumps(version)};\nconst FILES = {json.dumps(entries)};\n\n".encode()


def _compute_integrity(content: bytes) -> str:
    """Return the Subresource Integrity hash of `content`."""
    return f"sha256-{base64.b64encode(hashlib.sha256(content).digest()).decode()}"


def _build_web_manifest(metadata: ExportMetadata) -> bytes:
    unversioned_name = metadata.name.rpartition("@")[0] or metadata.name
    manifest = {
        "name": unversioned_name,
        "start_url": ".",
        "scope": ".",
        "icons": [{"src": "icon.png", "sizes": "512x512", "type": "image/png", "purpose": "any maskable"}],
        "display": "standalone",
        "background_color": _BACKGROUND_COLOR,
    }
    return json.dumps(manifest).encode()


def _render_icon() -> bytes:
    """Return the design of icon.svg as a 512x512 PNG file, because home screens require a raster icon."""
    image = Image.new("RGB", (1024, 1024), _BACKGROUND_COLOR)  # Drawn at twice the size, for antialiasing.
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((232, 232, 792, 792), 90, outline=_ACCENT_COLOR, width=68)
    draw.rectangle((420, 0, 604, 1024), _BACKGROUND_COLOR)
    draw.rectangle((0, 420, 1024, 604), _BACKGROUND_COLOR)
    draw.circle((512, 512), 100, "white")
    buffer = io.BytesIO()
    image.reduce(2).save(buffer, "PNG")
    return buffer.getvalue()


def _build_license_text(metadata: ExportMetadata) -> str:
    sections = [
        f"The model: {metadata.name} ({MODEL_FILENAME})\n\n"
        f"License: {metadata.license or 'not stated'}\n{metadata.credit}\n"
        "lookonce modified the file by adding resizing and decoding to the network.",
        f"ONNX Runtime Web ({', '.join(_RUNTIME_FILENAMES.values())})\n\n"
        f"License: MIT\nCopyright (c) Microsoft Corporation. From {ORT_WEB.name}.",
        "The rest of this page\n\nLicense: Apache-2.0\nCopyright The lookonce authors.",
        (_LICENSE_DIRECTORY / "MIT.txt").read_text("utf-8"),
        (_LICENSE_DIRECTORY / "Apache-2.0.txt").read_text("utf-8"),
    ]
    if notices := _read_runtime_notices():
        sections.append(f"ONNX Runtime's third-party notices\n\n{notices}")
    separator = f"\n\n{'=' * 80}\n\n"
    return _BYTE_ORDER_MARK + separator.join(section.strip() for section in sections) + "\n"


def _read_runtime_notices() -> str | None:
    """Return ONNX Runtime's third-party notices from its Python package, because the npm package has none."""
    for package_name in ("onnxruntime", "onnxruntime-gpu"):
        for distribution in distributions(name=package_name):
            for path in distribution.files or ():
                if path.name == "ThirdPartyNotices.txt":
                    return path.read_text("utf-8")
    return None
