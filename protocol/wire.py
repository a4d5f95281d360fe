"""The frames that a harness in another process exchanges with the sidecar.

A frame is a big-endian 32-bit length, and then one msgpack map whose `op` names its class.
"""

from collections.abc import Iterator
from typing import Any

import msgpack
from attrs import Factory, field, frozen
from cattrs import BaseValidationError, Converter, transform_error

from .framing import Deframer, FrameTooLarge, frame
from .values import AUTO, CONVERSATION, MAX_DEPTH, Prompt, Usage, check_count, is_nested_within

VERSION = 1
MAX_FRAME_BYTES = 4 * 2**20
_MAX_ITEMS = 200_000  # in one map or array


class BadFrame(Exception):
    """`id` is known if only this frame is wrong. Without it, the stream cannot be trusted."""

    def __init__(self, problem: str, id: int | None = None) -> None:
        super().__init__(problem)
        self.id = id


@frozen
class Frame:
    id: int


@frozen
class Hello(Frame):
    version: int
    callbacks: list[str] = Factory(list)
    recovery_owners: list[str] = Factory(list)


@frozen
class Open(Frame):
    session: str
    user: str | None = None
    headers: dict[str, str] | None = None
    peer: str | None = None
    parent: str | None = None
    fork: bool = False


@frozen
class Request(Frame):
    session: str
    prompt: Prompt = Prompt()
    model: str | None = None
    max_output_tokens: int | None = None
    providers: list[str] | None = None
    usage_kind: str = CONVERSATION
    preset: str | None = None


@frozen
class Progress(Frame):
    """What a request's attempt has had so far. It has that request's id, and no answer."""

    output_bytes: int = 0
    usage: Usage | None = None

    def __attrs_post_init__(self) -> None:
        check_count("output_bytes", self.output_bytes)


@frozen
class Fault:
    status: int | None = None
    code: str | None = None
    retry_after: float | None = None
    body: str | None = field(default=None, repr=False)  # the provider's own words
    retries: int = 0  # that the harness would have made by itself


@frozen
class Settle(Progress):
    """Ends the attempt. It has that request's id, and so has its answer."""

    finish: str | None = None
    failure: Fault | None = None
    cancelled: bool = False
    sent: bool = True


@frozen
class Answer(Settle):
    """To a callback, with that callback's id. The fields of `Settle` are for `complete`."""

    value: Any = None


@frozen
class Cancel(Frame):
    """Has the id of what it cancels, which is then answered no more."""

    sent: bool = True  # False: if an attempt is on its way, its call will not be made


@frozen
class Select(Frame):
    session: str
    model: str = AUTO
    expected_revision: int | None = None


@frozen
class Task(Frame):
    session: str
    scope: str
    max_tokens: int | None = None
    max_seconds: float | None = None
    reset: bool = False


@frozen
class Spending(Frame):
    session: str


@frozen
class Refresh(Frame):
    pass


@frozen
class Admin(Frame):
    method: str
    arguments: dict[str, Any] = Factory(dict)


@frozen
class Console(Frame):
    """A browser's request, for a harness that shows the console behind its own login."""

    path: str
    body: str = ""


OPS: dict[str, type[Frame]] = {
    kind.__name__.lower(): kind
    for kind in (
        *(Hello, Open, Request, Progress, Settle, Answer, Cancel),
        *(Select, Task, Spending, Refresh, Admin, Console),
    )
}


def _exactly(value: object, kind: type) -> Any:
    """cattrs would turn anything into a str, and 1.9 into 1."""
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise TypeError


_converter = Converter(forbid_extra_keys=True)
for _kind in (str, int, float, bool):
    _converter.register_structure_hook(_kind, _exactly)
_converter.register_structure_hook_func(
    lambda kind: kind == list[str],
    lambda value, _: [_exactly(v, str) for v in _exactly(value, list)],
)
_STRUCTURE = {name: _converter.get_structure_hook(kind) for name, kind in OPS.items()}
_pack = msgpack.Packer(unicode_errors="replace").pack


def encode(document: dict[str, Any]) -> bytes:
    return frame(_pack(document))


def _parse(body: bytes | bytearray) -> Frame | BadFrame:
    most = min(len(body), _MAX_ITEMS)
    try:
        document = msgpack.unpackb(body, max_array_len=most, max_map_len=most)
    except (ValueError, TypeError):
        raise BadFrame("a frame is not valid msgpack") from None
    if type(document) is not dict or type(id := document.get("id")) is not int:
        raise BadFrame("a frame must be a map with an integer id")
    op = document.pop("op", None)
    if type(op) is not str or op not in OPS:
        return BadFrame(f"op must be one of {', '.join(OPS)}", id)
    if op in ("admin", "answer") and not is_nested_within(document):  # the rest have a fixed shape
        return BadFrame(f"a frame nests deeper than {MAX_DEPTH} levels", id)
    try:
        parsed: Frame = _STRUCTURE[op](document, OPS[op])
    except BaseValidationError as error:
        return BadFrame(f"{op}: {'; '.join(transform_error(error)[:5])[:500]}", id)
    return parsed


class Decoder:
    def __init__(self) -> None:
        self._frames = Deframer(MAX_FRAME_BYTES)

    def feed(self, data: bytes) -> Iterator[Frame | BadFrame]:
        """Yields what is wrong with one frame, and raises what is wrong with the stream."""
        try:
            yield from map(_parse, self._frames.feed(data))
        except FrameTooLarge:
            raise BadFrame(f"a frame is larger than {MAX_FRAME_BYTES // 2**20} MiB") from None
