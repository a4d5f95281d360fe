"""Governing DeepSeek Harness: installing the plugin, or giving it to the Python SDK."""

import os
import re
import shutil
import sys
from hashlib import sha256
from pathlib import Path
from typing import Any

import orjson
import yaml

from ..admin.config_file import load_config
from ..protocol.errors import Code, GovernorError
from ..protocol.values import check_count
from ..storage.files import expanded, make_private_directory

_BEGIN, _END = (
    "# llm-governor: begin. `governor dsh uninstall` removes this.\n",
    "# llm-governor: end\n",
)
_DISABLED = (
    "llm-retry",  # the governor makes its retries
    "web-search-deepseek",  # it calls the model out of the plugin's sight
    *("session-log-deepseek", "plugin-package-inventory-deepseek"),  # they upload our records
)
_CONFIG = re.compile(rb'"llm_governor.cli","serve","--config",("(?:[^"\\]|\\.)*")')


class _Home:
    def __init__(self, home: str | Path) -> None:
        self.root = expanded(home).absolute()
        self.ours = self.root / "llm-governor"
        self.plugin = self.ours / "plugin"
        self.patch = self.root / "cordis.patch.yml"
        self.original = self.ours / "cordis.patch.original.yml"


def ledger_options(config: str | Path, home: str | Path) -> list[str]:
    """How a command names the ledger that the harness uses."""
    storage = load_config(config, _Home(home).ours).settings.storage
    return ["--config", str(config)] if storage.url else ["--database", storage.path]


def installed_ledger(config: str | Path, home: str | Path) -> Path | None:
    """The ledger that this home keeps for the config, if that is not the config's usual one."""
    place, file = _Home(home), expanded(config).resolve()
    named = _CONFIG.search(place.patch.read_bytes()) if place.patch.is_file() else None
    if named is None or Path(orjson.loads(named[1])).resolve() != file:
        return None
    usual, theirs = (load_config(file, folder).settings.storage for folder in (None, place.ours))
    return None if usual.url or usual.path == theirs.path else Path(theirs.path)


def _set_up(config: str | Path, home: _Home, max_tokens: int, max_seconds: int) -> list[Any]:
    """Copy the plugin, and return the patches that load it."""
    check_count("turn_max_tokens", max_tokens)
    check_count("turn_max_seconds", max_seconds)
    file = expanded(config).absolute()
    load_config(file)
    make_private_directory(home.ours)
    shutil.copytree(Path(__file__).with_name("plugin"), home.plugin, dirs_exist_ok=True)
    # -P: DSH runs in the user's project, whose files must not be imported in place of ours.
    command = [sys.executable, "-P", "-m", "llm_governor.cli", "serve"]
    command += ["--config", str(file), "--default-directory", str(home.ours)]
    settings = {"command": command, "turnMaxTokens": max_tokens, "turnMaxSeconds": max_seconds}
    return [
        {
            "insert": [
                {"id": "llm-governor", "name": str(home.plugin / "index.mjs"), "config": settings}
            ]
        },
        # DSH only warns of a plugin that fails to load. This makes the boot fail instead.
        {"id": "agent-loop", "inject": ["governor"]},
        *({"id": row, "disabled": True} for row in _DISABLED),
    ]


def sdk_patch(
    config: str | Path, home: str | Path, *, turn_max_tokens: int = 0, turn_max_seconds: int = 0
) -> str:
    """A file for `DeepSeekHarness(dsh_home=home, patches=(...,))`. It installs nothing lasting."""
    place = _Home(home)
    if place.patch.exists() and _BEGIN in _text(place.patch):
        raise GovernorError(Code.CONFIG_INVALID, f"{place.root} is governed already; pass no patch")
    rows = orjson.dumps(_set_up(config, place, turn_max_tokens, turn_max_seconds))
    file = place.ours / f"sdk-{sha256(rows).hexdigest()[:12]}.patch.yml"
    _replace(file, rows)
    return str(file)


def _text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise GovernorError(Code.CONFIG_INVALID, f"{file} is not UTF-8 text") from None


def _without_ours(file: Path) -> str:
    before, begun, rest = (_text(file) if file.exists() else "").partition(_BEGIN)
    if begun and _END.strip() not in rest:
        raise GovernorError(Code.CONFIG_INVALID, f"{file} has lost the line {_END.strip()!r}")
    return before + rest.partition(_END.strip())[2].removeprefix("\n")


def _appendable(text: str, file: Path) -> str:
    """The user's patches as a list that more lines can follow. Most are that already."""
    try:
        node = yaml.compose(text, yaml.SafeLoader)
        if node is not None and not isinstance(node, yaml.SequenceNode):
            raise GovernorError(Code.CONFIG_INVALID, f"{file} must be a list of patches")
        text += "\n" * (not text.endswith("\n") and bool(text))
        if node is None or not (node.flow_style or node.start_mark.column or "\n..." in text):
            return text
        node.flow_style = False
        return yaml.serialize(node, allow_unicode=True) if node.value else ""
    except (yaml.YAMLError, RecursionError):
        raise GovernorError(Code.CONFIG_INVALID, f"{file} is not valid YAML") from None


def _replace(file: Path, content: bytes) -> None:
    file = file.resolve()  # a link stays a link
    part = file.with_name(f"{file.name}.{os.getpid()}.part")
    part.touch(file.stat().st_mode if file.exists() else 0o600)
    part.write_bytes(content)
    part.replace(file)


def install(
    config: str | Path, home: str | Path, *, turn_max_tokens: int = 0, turn_max_seconds: int = 0
) -> None:
    """From now on, every profile of this home is governed."""
    place = _Home(home)
    theirs = _appendable(_without_ours(place.patch), place.patch)
    rows = _set_up(config, place, turn_max_tokens, turn_max_seconds)
    if place.patch.exists() and _BEGIN not in _text(place.patch):
        _replace(place.original, place.patch.read_bytes())
    lines = "".join(f"- {orjson.dumps(row).decode()}\n" for row in rows)
    _replace(place.patch, (theirs + _BEGIN + lines + _END).encode())


def uninstall(home: str | Path) -> bool:
    """Whether it was installed. The ledger stays."""
    place = _Home(home)
    if not place.patch.exists() or _BEGIN not in _text(place.patch):
        return False
    theirs = _without_ours(place.patch)
    if place.original.exists() and theirs == _appendable(_text(place.original), place.original):
        _replace(place.patch, place.original.read_bytes())
    elif theirs.strip():
        is_list = yaml.compose(theirs, yaml.SafeLoader) is not None
        _replace(place.patch, (theirs + "[]\n" * (not is_list)).encode())
    else:
        place.patch.unlink()
    place.original.unlink(missing_ok=True)
    shutil.rmtree(place.plugin, ignore_errors=True)
    return True
