"""`governor train`: reading labelled prompts, and reporting how well the model does."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from ..actors.classifier.model import OTHER
from ..protocol.values import COMPLEXITIES, TASK_TYPES
from ..training import data
from ..training.data import Example, Outcome
from ..training.validate import CONFIDENT, Trained, train
from .output import BadInput, say
from .prompts import json_record, numbered_lines


class _Row:
    def __init__(self, path: Path, number: int, line: str) -> None:
        self._record = json_record(path, number, line)
        self._place = f"{path}, line {number}"
        self.text = str(self._record["text"]).encode(errors="replace").decode()
        self.source = self.word("source") or path.name

    def word(self, key: str) -> str | None:
        value = self._record.get(key)
        return None if value is None else str(value).strip().lower() or None

    def choice(self, key: str, options: Sequence[str | None]) -> Any:
        if (word := self.word(key)) not in options:
            raise BadInput(
                f'{self._place}: "{key}" must be one of {", ".join(filter(None, options))}'
            )
        return word

    def score(self, key: str) -> float:
        value = self._record.get(key)
        if not isinstance(value, int | float) or not 0 <= value <= 1:
            raise BadInput(f'{self._place}: "{key}" must be a number from 0 to 1')
        return value


def _rows(paths: Sequence[Path]) -> Iterator[_Row]:
    return (_Row(path, *line) for path in paths for line in numbered_lines(path))


def _examples(paths: Sequence[Path]) -> list[Example]:
    return [
        Example(
            row.text,
            row.choice("task_type", (*TASK_TYPES, OTHER)),
            row.choice("complexity", (*COMPLEXITIES, None)),
            row.word("lang"),
            row.source,
        )
        for row in _rows(paths)
    ]


def trained(labelled: Sequence[Path], scored: Sequence[Path], seed: int) -> Trained:
    outcomes = [
        Outcome(row.text, row.score("weak"), row.score("strong"), row.source, row.word("subject"))
        for row in _rows(scored)
    ]
    built_in = _examples([Path(data.__file__).with_name("examples.jsonl")])
    console = Console(stderr=True)
    return train(
        built_in,
        _examples(labelled),
        outcomes,
        seed,
        lambda steps, name: track(steps, name, console=console, disable=not steps),
    )


def run(labelled: Sequence[Path], scored: Sequence[Path], output: Path, seed: int) -> None:
    if not output.parent.is_dir() or output.is_dir():
        raise BadInput(f"{output} cannot be written: give a file in a directory that exists")
    if output.exists() and any(output.samefile(p) for p in (*labelled, *scored) if p.exists()):
        raise BadInput(f"{output} is one of the inputs; choose another --output")
    result = trained(labelled, scored, seed)
    try:
        size = output.write_bytes(result.weights.dump())
    except OSError as error:
        raise BadInput(f"{output} cannot be written: {error.strerror}") from None
    if result.predictions:
        split = "sources left out" if result.by_source else "a random split, which flatters"
        say(f"Macro-F1 on {split}: {result.macro_f1():.3f}")
        for lang in sorted({row.lang for row, _ in result.predictions if row.lang}):
            say(f"  in {lang}: {result.macro_f1(lang):.3f}")
        covered, right = result.when_confident()
        say(f"At confidence {CONFIDENT}: covers {covered:.1%}, and is right on {right:.1%}")
    for source in sorted({row.source for row, _ in result.difficulties}):
        say(f"APGR within {source}: {result.apgr(source):.3f}")
    say(f"Wrote {output} ({size:,} bytes). Set classifier.model_path to use it.")
