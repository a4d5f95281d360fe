"""`governor demo`: real `openai` calls, governed, against the simulator."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import cycle
from pathlib import Path

import anyio
import openai
from rich.console import Console
from rich.progress import Progress

from ...admin.config_file import load_config
from ...core.opening import open_governor
from ...harness.openai import govern
from ...protocol.config.routes import split_route
from ...protocol.errors import GovernorError
from ...simulator import Reply, Simulator
from ...storage.files import make_private_directory
from ..output import FAILED, fail
from ..prompts import read_prompts
from .history import add_history
from .report import Report
from .scenes import SCENES, THROTTLED, USERS

_CONCURRENCY = 8
_SHOWN = 12


def run(prompts: Path | None, config: Path | None, directory: Path, *, with_history: bool) -> Path:
    config = config or Path(__file__).with_name("governor.yml")
    providers = {split_route(route)[0] for route in load_config(config).policy.models}
    asks = SCENES if prompts is None else list(zip(cycle(USERS), read_prompts(prompts)))
    ledger = directory / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}.db"
    with suppress(OSError):  # opening the ledger says what is wrong
        make_private_directory(directory)
    with Simulator(Reply(output_tokens=150)) as simulator:
        throttled = Reply(status=429, code="rate_limit_exceeded", headers={"retry-after": "2"})
        simulator.once(THROTTLED, Reply(output_tokens=150), throttled)
        report = anyio.run(_play, config, ledger, simulator.url, providers, asks)
    if not report.show(Console(highlight=False), simulator.tokens_served):
        fail("the ledger and the provider disagree", FAILED)
    if with_history:
        anyio.run(add_history, config, ledger)
    return ledger


async def _play(
    config: Path, ledger: Path, url: str, providers: set[str], asks: Sequence[tuple[str, str]]
) -> Report:
    # Without the environment's proxy settings, so that every call stays on this machine.
    http = openai.DefaultAsyncHttpxClient(trust_env=False)
    async with (
        open_governor(config, database=ledger) as governor,
        openai.AsyncOpenAI(base_url=url, api_key="none", http_client=http) as provider,
    ):
        report = Report(ledger)

        async def ask(session_id: str, user: str, text: str) -> None:
            session = await governor.session(session_id, user=user)
            client = govern(session, dict.fromkeys(providers, provider))
            try:
                await client.chat.completions.create(
                    model="auto", messages=[{"role": "user", "content": text}]
                )
            except GovernorError as error:
                if error.request_id is None or not await governor.admin.explain(error.request_id):
                    raise
                report.refusals.setdefault(error.code, error.message)
            if len(report.stories) < _SHOWN and session.last_decision is not None:
                steps = await governor.admin.explain(session.last_decision.request_id)
                report.stories.append((text, steps))

        async def work() -> None:
            for number, (user, text) in rest:
                await ask(f"prompt-{number}", user, text)
                progress.advance(bar)

        console = Console(stderr=True)
        with Progress(console=console, disable=asks is SCENES) as progress:
            bar = progress.add_task("Governing", total=len(asks))
            # The first few go in turn, so that the table shows them in order.
            for number, (user, text) in enumerate(asks[:_SHOWN]):
                await ask(user if asks is SCENES else f"prompt-{number}", user, text)
                progress.advance(bar)
            rest = enumerate(asks[_SHOWN:], _SHOWN)
            try:
                async with anyio.create_task_group() as tasks:
                    for _ in range(_CONCURRENCY):
                        tasks.start_soon(work)
            except* GovernorError as errors:
                raise errors.exceptions[0] from None
    return report
