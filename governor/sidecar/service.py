"""What each frame asks of the governor."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import orjson
from attrs import evolve

from ..admin.access import METHODS
from ..core.attempt import Attempt
from ..core.governor import Governor
from ..core.session import Session
from ..protocol import codec, wire
from ..protocol.errors import Code, GovernorError, ProviderError
from ..web.console_files import CONSOLE_FILES, console_file
from ..web.remote import arguments_of, error_reply
from . import attempts

Flight = tuple[Attempt, asyncio.Future[wire.Settle]]

_KEPT_SESSIONS = 10_000
_ENDINGS = suppress(ProviderError, attempts.Left)  # the harness knows of these already


def _selection(session: Session) -> dict[str, Any]:
    names = ("user_id", "selection_mode", "manual_route", "selection_revision")
    return {name: getattr(session, name) for name in names}


class Service:
    def __init__(self, governor: Governor, reply: Callable[[int, object], None]) -> None:
        self._governor = governor
        self._settings = governor._runtime.system.settings
        self._reply = reply
        self._sessions: OrderedDict[str, Session] = OrderedDict()
        self._flights: dict[int, Flight] = {}
        self._new_future = asyncio.get_running_loop().create_future

    def handle(self, frame: wire.Frame) -> Awaitable[object]:
        return self._request(frame) if isinstance(frame, wire.Request) else self._control(frame)

    async def _control(self, frame: wire.Frame) -> object:
        governor = self._governor
        match frame:
            case wire.Open():
                session = await governor._sessions.open(
                    frame.session,
                    user=frame.user,
                    headers=frame.headers,
                    peer=frame.peer,
                    parent=frame.parent,
                    fork=frame.fork,
                )
                return _selection(self._keep(session))
            case wire.Select():
                session = await self._session(frame.session)
                await session.select(frame.model, expected_revision=frame.expected_revision)
                return _selection(session)
            case wire.Task():
                session = await self._session(frame.session)
                task = session.task(
                    frame.scope, max_tokens=frame.max_tokens, max_seconds=frame.max_seconds
                )
                if frame.reset:
                    task.reset()
                return codec.shown(await task.status())
            case wire.Spending():
                return codec.shown(await (await self._session(frame.session)).budgets())
            case wire.Refresh():
                await governor.refresh_catalogue()
            case wire.Admin():
                return await governor.admin.call(frame.method, frame.arguments)
            case wire.Console():
                return await self._console(frame)
        return None

    def _keep(self, session: Session) -> Session:
        self._sessions[session.id] = session
        if len(self._sessions) > _KEPT_SESSIONS:
            self._sessions.popitem(last=False)  # the ledger has it, should it come back
        return session

    async def _session(self, name: str) -> Session:
        return self._sessions.get(name) or self._keep(await self._governor.session(name))

    async def _request(self, frame: wire.Request) -> None:
        """Each attempt is an answer. The last answer is None: nothing follows."""
        prompt, hint = frame.prompt, self._settings.classifier.preset_hints.get(frame.preset or "")
        if hint and not (prompt.hint or prompt.images):
            prompt = evolve(prompt, hint=hint)
        request = (await self._session(frame.session)).request(
            prompt,
            model=frame.model,
            max_output_tokens=frame.max_output_tokens,
            providers=frame.providers,
            usage_kind=frame.usage_kind,
        )
        with _ENDINGS:
            async for attempt in request:
                async with attempt:
                    ending: asyncio.Future[wire.Settle] = self._new_future()
                    self._flights[frame.id] = attempt, ending
                    self._reply(frame.id, attempts.view(attempt))
                    try:
                        attempts.conclude(attempt, await ending)
                    finally:
                        del self._flights[frame.id]

    def _unsettled(self, id: int) -> Flight | None:
        flight = self._flights.get(id)
        return None if flight is None or flight[1].done() else flight

    def take(self, frame: wire.Progress) -> bool:
        """Whether an attempt was waiting for it."""
        if (flight := self._unsettled(frame.id)) is None:
            return False
        attempt, ending = flight
        if isinstance(frame, wire.Settle):
            ending.set_result(frame)
        else:
            with suppress(ValueError):  # the same counts in `settle` get the error
                attempts.note(attempt, frame)
        return True

    def withdraw(self, id: int) -> None:
        if flight := self._unsettled(id):
            flight[0].abandon(sent=False)

    def console_paths(self) -> list[str]:
        methods = [*(name for name, method in METHODS.items() if method.remote), "selection"]
        return [*CONSOLE_FILES, *(f"api/{name}" for name in methods)]

    async def _console(self, frame: wire.Console) -> dict[str, Any]:
        if file := console_file(frame.path):
            return {"status": 200, **file}
        try:
            method = frame.path.removeprefix("api/")
            status, document = 200, await self._for_browser(method, frame.body)
        except GovernorError as error:
            status, document = error_reply(error, self._governor.admin)
        headers = {"content-type": "application/json", "cache-control": "no-store"}
        return {"status": status, "headers": headers, "content": orjson.dumps(document).decode()}

    async def _for_browser(self, method: str, body: str) -> object:
        settings, admin = self._settings, self._governor.admin
        # The harness's login says only that this is the machine's owner, and so the local user.
        if settings.identity.provider != "local" or not settings.ui.enabled:
            why = "these pages need identity.provider: local and ui.enabled; use `governor console`"
            raise GovernorError(Code.FORBIDDEN, why)
        arguments = arguments_of(body.encode())
        if method != "selection":
            return await admin.call(method, arguments)
        session = self._keep(await self._governor.session(arguments.get("session", "")))
        if "model" in arguments:
            await session.select(arguments["model"])
        usable = [
            row["route"]
            for row in (await admin.models())["rows"]
            if row["active"] and row["enabled"]
        ]
        return {**_selection(session), "routes": usable}
