"""Reading a file of prompts."""

import json
import re
from pathlib import Path

from .output import BadInput

MAX_BYTES = 256 * 2**20

_JSON_OBJECT = re.compile(r'\s*\{\s*"')


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_BYTES:
        raise BadInput(f"{path} is larger than {MAX_BYTES // 2**20} MiB")
    if "\0" in text:
        raise BadInput(f"{path} is not UTF-8 text; save it as UTF-8")
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise BadInput(f"{path} holds no prompts")
    return lines


def json_record(path: Path, number: int, line: str) -> dict[str, object]:
    """One line of JSON Lines, with its keys in lower case and a `text` that is text."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        raise BadInput(f"{path}, line {number}: not JSON; give one object on each line") from None
    found = {key.lower(): item for key, item in record.items()} if isinstance(record, dict) else {}
    if not isinstance(found.get("text"), str):
        raise BadInput(f'{path}, line {number}: needs an object with a string under "text"')
    return found


def read_prompts(path: Path) -> list[str]:
    """One prompt on each line: plain text, or JSON Lines with `text`."""
    lines = numbered_lines(path)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or _JSON_OBJECT.match(lines[0][1]):
        texts = [str(json_record(path, number, line)["text"]) for number, line in lines]
    else:
        texts = [line.strip() for _, line in lines]
    # JSON can spell half a surrogate pair, which no provider can be sent.
    return [text.encode(errors="replace").decode() for text in texts]
