"""The pages that ship in the package, and their scripts and styles."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Response
from jinja2 import DictLoader, Environment

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"  # the browser itself refuses text as markup
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Pages:
    """The review page's `static` folder and those of `packages`. An HTML file is a template."""

    def __init__(self, *packages: str) -> None:
        # Read once, so that no name from a client ever reaches the file system.
        self._files = {
            file.name: file.read_text("utf-8")
            for package in (__package__, *packages)
            for file in files(package).joinpath("static").iterdir()
            if PurePath(file.name).suffix in (".html", *_TYPES)
        }
        self._templates = Environment(loader=DictLoader(self._files), autoescape=True)

    def page(self, name: str, status: int = 200, **values: str) -> Response:
        html = self._templates.get_template(name).render(values)
        return Response(html, status, _HEADERS, "text/html")

    def router(self, templates: Mapping[str, str]) -> APIRouter:
        """The static files, and a page at each path of `templates`."""
        router = APIRouter(include_in_schema=False)

        @router.get("/static/{name}")
        async def static(name: str) -> Response:
            media_type = _TYPES.get(PurePath(name).suffix)
            if not media_type or name not in self._files:
                raise HTTPException(404, "The page has no such file.")
            return Response(self._files[name], headers=_HEADERS, media_type=media_type)

        def add(path: str, name: str) -> None:
            @router.get(path)
            async def page() -> Response:
                return self.page(name)

        for path, name in templates.items():
            add(path, name)
        return router
