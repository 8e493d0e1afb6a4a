"""Self-contained HTML pages, rendered from Jinja2 templates.

A template is named by its path below the `lookonce` package, such as "evaluation/templates/report.html". Pages extend
"visualization/templates/base.html" and use the macros in "visualization/templates/macros.html". They embed their
stylesheet and images, and their content security policy forbids scripts and network requests.
"""

import base64
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import cv2

from lookonce.geometry.arrays import ImageArray
from lookonce.system.filesystem import atomic_write_path

if TYPE_CHECKING:
    import jinja2

_JPEG_QUALITY = 80


def render_page(template_name: str, /, **context: object) -> str:
    """Render a template. Every value is HTML-escaped, and an undefined variable is an error.

    Args:
        template_name: Path of the template below the `lookonce` package.
        **context: The template's variables.

    Returns:
        The HTML text.
    """
    return _get_environment().get_template(template_name).render(context)


def write_page(output_path: Path, template_name: str, /, **context: object) -> None:
    """Render a template with `render_page` and write it atomically to `output_path`, as UTF-8."""
    html = render_page(template_name, **context)
    with atomic_write_path(output_path) as temp_path:
        # File names that are not valid Unicode contain lone surrogates.
        temp_path.write_text(html, encoding="utf-8", errors="backslashreplace")


def encode_jpeg_data_url(image: ImageArray) -> str:
    """Encode an (H, W, 3) uint8 RGB image as a JPEG `data:` URL."""
    _, jpeg = cv2.imencode(".jpg", image[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()


@cache
def _get_environment() -> jinja2.Environment:
    import jinja2  # Imported here so that commands that write no page do not pay for it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lookonce", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["jpeg_data_url"] = encode_jpeg_data_url
    environment.filters["thousands"] = "{:,}".format
    return environment
