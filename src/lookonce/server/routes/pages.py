"""The app's page, and the assets that are not files in its static directory."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from lookonce import SAMPLE
from lookonce.visualization.browser_style import build_style_module

STATIC_DIRECTORY = Path(__file__).parents[1] / "static"

router = APIRouter(include_in_schema=False)


@router.get("/")
async def get_index_page() -> Response:
    return FileResponse(STATIC_DIRECTORY / "index.html")


@router.get("/sample.jpg")
async def get_sample_image() -> Response:
    return FileResponse(SAMPLE)


@router.get("/static/scheme.js")
def get_style_module() -> Response:
    return Response(build_style_module(), media_type="text/javascript")
