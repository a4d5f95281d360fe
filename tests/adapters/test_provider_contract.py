"""The same reply gives the same outcome and the same row, under every adapter."""

from contextlib import nullcontext

import pytest
from support import on_asyncio, refused, sdk_warnings
from support.adapters import DRIVERS, answer
from support.provider_cases import CASES

from llm_governor import GovernorError

pytestmark = [pytest.mark.anyio, on_asyncio, sdk_warnings]
PAIRS = [
    (name, title)
    for title, case in CASES.items()
    for name, (_, protocol) in DRIVERS.items()
    if protocol in case.protocols
]
BUCKETS = "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"


def ending(name, title):
    error = CASES[title].error
    # These two frameworks make an error of a refusal, when bare too.
    if title == "a safety refusal" and name.startswith(("PydanticAi", "OpenAiAgents")):
        error = True
    if error is True:
        return pytest.raises(Exception, check=lambda raised: not isinstance(raised, GovernorError))
    return refused(error) if error else nullcontext()


@pytest.mark.filterwarnings("ignore:Failed to extract usage", "ignore:Pydantic serializer")
@pytest.mark.parametrize(("name", "title"), PAIRS)
async def test_a_providers_reply(start, world, simulator, name, title):
    case = CASES[title]
    if isinstance(case.reply, list):
        simulator.once("a", *case.reply)
    else:
        simulator.always("a", case.reply)
    async with start(**case.policy) as driver:
        with ending(name, title):
            await (driver.ask("hello", case.limit) if case.limit else answer(driver, case.streamed))
        assert "".join(simulator.models_called) == case.calls
        if case.then:
            await answer(driver, case.streamed)
            assert "".join(simulator.models_called) == case.calls + case.then
    rows, sent = world.usage(), simulator.calls[-1].body
    assert len(rows) == len(simulator.calls)
    if case.tokens:
        assert (tuple(rows[0][name] for name in BUCKETS), rows[0]["estimated"]) == (case.tokens, 0)
    assert {key: rows[0][key] for key in case.row} == case.row
    assert {key: sent.get(key) for key in case.sent} == case.sent
    assert case.adapted in (rows[-1]["adaptations"] or "")
