"""Seeded property tests. Each example runs a real governor on a real ledger."""

import math
import tempfile
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import anyio
from hypothesis import given, settings
from hypothesis import strategies as st
from support import World, call, outcome

from llm_governor import ProviderError, Usage

ROUTES = [f"{provider}:{model}" for provider in "pq" for model in "abc"]
backends = st.sampled_from(["asyncio", "trio"])
counts = st.integers(0, 10**6)
models = st.dictionaries(
    st.sampled_from(ROUTES),
    st.fixed_dictionaries(
        {
            "multiplier": st.sampled_from([0, 0.5, 1]),
            "quality": st.sampled_from([None, 0, 80, 90.5]),
        }
    ),
    min_size=1,
)


def play(backend, scene, **sections):
    async def main(world):
        async with world.open(**sections) as governor:
            await scene(world, await governor.session("s"))

    with tempfile.TemporaryDirectory() as folder:
        anyio.run(main, World(Path(folder)), backend=backend)


@settings(max_examples=40)
@given(
    backends,
    st.integers(0, 10**8),
    st.integers(1, 10**12),
    st.lists(st.tuples(counts, counts, counts, counts, counts), min_size=1, max_size=5),
)
def test_a_charge_is_the_exact_price_rounded_up(backend, ppm, tokens_per_credit, usages):
    async def scene(world, session):
        for usage in usages:
            await call(session, usage=Usage(*usage))
        exact = [sum(u[:4]) * Fraction(ppm, 10**6) / tokens_per_credit * 10**9 for u in usages]
        assert [row["credit_nanos"] for row in world.usage()] == list(map(math.ceil, exact))
        assert world.column("SELECT spent_nanos FROM balances") == [sum(map(math.ceil, exact))]

    play(
        backend,
        scene,
        models={"p:a": {"multiplier": float(Decimal(ppm) / 10**6), "quality": 99}},
        credits={"tokens_per_credit": tokens_per_credit, "default_monthly_credits": 8 * 10**9},
    )


@settings(max_examples=60)
@given(
    backends,
    models,
    st.sampled_from(["quality_first", "credit_first"]),
    st.sampled_from([0, 80, 85]),
)
def test_no_candidate_beats_one_that_is_ranked_before_it(backend, models, mode, minimum):
    def merits(route):
        better, cheaper = -models[route]["quality"], models[route]["multiplier"]
        return (better, cheaper, route) if mode == "quality_first" else (cheaper, better, route)

    least = minimum if mode == "credit_first" else 0
    fit = [
        route for route, m in models.items() if m["quality"] is not None and m["quality"] >= least
    ]

    async def scene(world, session):
        assert await outcome(session) == min(fit, key=merits, default="NO_MODEL_MATCHED")
        decision = session.last_decision
        assert [candidate.route for candidate in decision.candidates] == sorted(fit, key=merits)
        assert {exclusion.route for exclusion in decision.exclusions} == set(models) - set(fit)

    routing = {"default": mode, "credit_first": {"minimum_quality": minimum}}
    play(backend, scene, models=models, routing=routing)


@settings(max_examples=60)
@given(
    backends,
    models,
    st.lists(st.sampled_from(ROUTES), min_size=1, unique=True),
    st.sampled_from(["manual", "quality_first", "credit_first", "auto"]),
    st.lists(
        st.tuples(
            st.sampled_from([None, "auto", "a", "b", *ROUTES]), st.sets(st.sampled_from(ROUTES))
        ),
        min_size=1,
        max_size=8,
    ),
)
def test_no_path_leaves_the_allow_list(backend, models, allow, mode, requests):
    async def scene(world, session):
        tried = []
        for model, failing in requests:
            await outcome(
                session, model=model, fail=dict.fromkeys(failing, ProviderError(503)), tried=tried
            )
        assert set(tried) <= set(allow) & set(models)
        assert [row["route_id"] for row in world.usage()] == tried

    play(
        backend,
        scene,
        models=models,
        users={"local": {"allow": allow}},
        routing={
            "default": mode,
            "credit_first": {"minimum_quality": 85, "on_no_match": "quality_first"},
        },
        fallback={"enabled": True, "max_attempts": 6},
        breaker={"failure_threshold": 1},
    )
