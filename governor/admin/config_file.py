"""Reading a config from a YAML file or a mapping."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from attrs import evolve

from ..protocol.config.schema import Place, Unquoted
from ..protocol.config.settings import Config, parse_config
from ..protocol.errors import Code, GovernorError
from ..protocol.values import MAX_DEPTH
from ..storage.files import expanded

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

MAX_BYTES = 64 * 2**20
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.CSafeLoader):
    """Keeps scalars as they were typed, so that `007` names a user and `0.07` is exact."""

    def __init__(self, document: bytes, place: Place) -> None:
        super().__init__(document)
        self._place = place

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                key.tag = f"{_TAG}str"
                if key.value in seen:
                    line = key.start_mark.line + 1
                    self._place.at(key.value).note(f"is given twice (line {line})")
                seen.add(key.value)
        super().flatten_mapping(node)
        # A later entry overrides a merged one. Dropping those keeps nested merges linear.
        node.value = list({str(pair[0].value): pair for pair in node.value}.values())


for _kind in ("int", "float", "bool", "timestamp", "value"):
    _Loader.add_constructor(_TAG + _kind, lambda _, node: Unquoted(node.value))


def load_config(source: ConfigSource, default_directory: Path | None = None) -> Config:
    """Check a config, and make its paths absolute. By default the ledger is beside it."""
    place = Place()
    if isinstance(source, Mapping):
        base, config = Path.cwd(), parse_config(source, "the config", place)
    else:
        path = expanded(source).absolute()
        base, config = path.parent, parse_config(_read(path, place), str(path), place)

    def locate(path: str) -> str:
        return str(base / expanded(path))

    settings = config.settings
    identity, storage, classifier = settings.identity, settings.storage, settings.classifier
    key_file, model_path = identity.jwt_key_file, classifier.model_path
    ledger = storage.path or str((default_directory or base).absolute() / "governor.db")
    settings = evolve(
        settings,
        classifier=evolve(classifier, model_path=model_path and locate(model_path)),
        identity=evolve(identity, jwt_key_file=key_file and locate(key_file)),
        storage=evolve(storage, path=locate(ledger)),
    )
    return evolve(config, settings=settings)


def _read(path: Path, place: Place) -> object:
    try:
        with path.open("rb") as file:
            document = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise GovernorError(
            Code.CONFIG_INVALID, f"{path} cannot be read: {error.strerror}"
        ) from None
    tree = parse_yaml(document, str(path), place)
    return {} if tree is None else tree


def parse_yaml(document: bytes, source: str, place: Place | None = None) -> object:
    try:
        if len(document) > MAX_BYTES:
            problem = f"is larger than {MAX_BYTES // 2**20} MiB"
        elif _too_deep(document):
            problem = f"nests deeper than {MAX_DEPTH} levels"
        else:
            return _Loader(document, place or Place()).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = f"is not valid YAML{line}: {error.problem}"
        if "the tag" in problem:  # it quotes the value, which may be a secret
            problem = f"is not valid YAML{line}: a value starts with !; put it in quotes"
    except yaml.reader.ReaderError as error:
        problem = f"is not UTF-8 text at byte {error.position}: {error.reason}"
    raise GovernorError(Code.CONFIG_INVALID, f"{source} {problem}")


def _too_deep(document: bytes) -> bool:
    """The composer recurses in C, where running out of stack ends the process."""
    depth = 0
    for event in yaml.parse(document, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
            if depth > MAX_DEPTH:
                return True
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
    return False
