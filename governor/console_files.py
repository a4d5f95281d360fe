"""The console's files, for whichever server shows them."""

from functools import cache
from importlib.resources import files
from typing import Any

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:;"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)


@cache
def _all() -> dict[str, str]:
    folder = files("llm_governor") / "console"
    return {file.name: file.read_text("utf-8") for file in folder.iterdir() if file.is_file()}


def console_file(name: str) -> dict[str, Any] | None:
    name = name or "index.html"
    if name not in _all():
        return None
    headers = {
        "content-type": f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8",
        "content-security-policy": _POLICY,
        "x-content-type-options": "nosniff",
        "referrer-policy": "no-referrer",
        "cache-control": "no-cache",
    }
    return {"content": _all()[name], "headers": headers}
