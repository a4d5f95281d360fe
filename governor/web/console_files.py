"""The console's files, for whichever server shows them."""

from importlib.resources import files
from typing import Any

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:;"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)


_FOLDER = files(__package__) / "console"
CONSOLE_FILES = sorted(file.name for file in _FOLDER.iterdir() if file.is_file())


def console_file(name: str) -> dict[str, Any] | None:
    name = name or "index.html"
    if name not in CONSOLE_FILES:
        return None
    headers = {
        "content-type": f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8",
        "content-security-policy": _POLICY,
        "x-content-type-options": "nosniff",
        "referrer-policy": "no-referrer",
        "cache-control": "no-cache",
    }
    return {"content": (_FOLDER / name).read_text("utf-8"), "headers": headers}
