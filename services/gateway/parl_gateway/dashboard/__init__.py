"""The dashboard: static files with no build step, which get their data from the HTTP API."""

from hashlib import sha256
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
# With trusted types required and none allowed, the browser refuses to read any string as markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # So that an upgrade never mixes old modules with new.
}


def router() -> APIRouter:
    routes = APIRouter(include_in_schema=False)
    # Read now and looked up by name, so no request's text is ever part of a path on disk.
    files = {
        path.relative_to(_STATIC).as_posix(): (path.read_bytes(), _TYPES[path.suffix])
        for path in _STATIC.rglob("*")
        if path.suffix in _TYPES
    }

    @routes.get("/static/{name:path}")
    async def static(name: str, request: Request) -> Response:
        if name not in files:
            raise HTTPException(404, "the dashboard has no such file")
        content, kind = files[name]
        headers = _HEADERS | {"ETag": f'"{sha256(content).hexdigest()[:32]}"'}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, media_type=kind, headers=headers)

    @routes.get("/")
    async def page(request: Request) -> Response:
        return await static("index.html", request)

    return routes
