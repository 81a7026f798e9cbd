"""The dashboard's files, which hold no data: its pages read the API, as any client does."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

from fastapi import HTTPException
from fastapi.responses import FileResponse

from intarsia_service.access import Router, public

router = Router(include_in_schema=False)

_FOLDER = Path(__file__).parents[1] / "dashboard"
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_ASSETS = {file.relative_to(_FOLDER).as_posix(): file for file in _FOLDER.rglob("*") if file.suffix in _MEDIA_TYPES}
_ASSETS["plotly.js"] = Path(str(files("plotly") / "package_data/plotly.min.js"))
_HEADERS = {
    # Plotly writes style elements of its own.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # or an upgrade would leave browsers with a mixture of old and new modules
}


@router.get("/")
@public
async def show_dashboard() -> FileResponse:
    return FileResponse(_FOLDER / "index.html", headers=_HEADERS)


@router.get("/assets/{name:path}")
@public
async def get_asset(name: str) -> FileResponse:
    if name not in _ASSETS:
        raise HTTPException(404, f"the dashboard has no file {name!r}; reload the page")
    return FileResponse(_ASSETS[name], headers=_HEADERS, media_type=_MEDIA_TYPES[_ASSETS[name].suffix])
