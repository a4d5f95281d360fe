"""A made-up month of traffic, so that the console has something to show."""

import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio

from ...core.governor import Governor
from ...core.opening import open_governor
from ...protocol.errors import GovernorError, ProviderError
from ...protocol.values import Usage
from .scenes import SCENES, USERS

_DAYS = 30


async def add_history(config: Path, ledger: Path) -> None:
    async def ask(governor: Governor, user: str, number: int) -> None:
        session = await governor.session(f"{user}-{now:%m%d}-{number}", user=user)
        async for attempt in session.request(dice.choice(SCENES)[1]):
            async with attempt:
                await anyio.sleep(dice.uniform(0, 0.02))
                if dice.random() < 0.03:
                    raise ProviderError(503)
                attempt.report(Usage(dice.randrange(100, 900), dice.randrange(50, 400)))

    async def ask_anyway(governor: Governor, user: str, number: int) -> None:
        with suppress(GovernorError, ProviderError):
            await ask(governor, user, number)

    dice, today = random.Random(0), datetime.now(UTC)
    now = today - timedelta(_DAYS)
    async with open_governor(config, database=ledger, clock=lambda: now) as governor:
        for days_ago in range(_DAYS, 0, -1):
            now = today - timedelta(days_ago)
            count = dice.randrange(4, 12) if now.weekday() > 4 else dice.randrange(25, 60)
            async with anyio.create_task_group() as tasks:
                for number, user in enumerate(dice.choices(USERS, (5, 3, 2), k=count)):
                    tasks.start_soon(ask_anyway, governor, user, number)
