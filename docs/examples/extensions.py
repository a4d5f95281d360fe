"""The four extension points."""

import anyio

from llm_governor import Classification, Extensions, Identity, Usage, open_governor

CONFIG = {
    "identity": {"provider": "custom"},
    "routing": {"default": "auto"},
    "models": {"cloud:large": {"quality": 95}, "onsite:small": {}},
}


class ApiKeys:
    async def identify(self, headers, peer):
        key = headers.get("x-api-key")
        return None if key is None else Identity({"key-1": "ada"}[key])


class Tickets:
    async def classify(self, prompt):
        if prompt.text.startswith("BUG-"):
            return Classification("coding", "medium", difficulty=0.5, confidence=1)
        return None


class OwnEvaluations:
    async def quality(self, task_type):
        return {"onsite:small": 88 if task_type == "coding" else 70}


class OnSiteFirst:
    async def rank(self, candidates, context):
        return sorted(candidates, key=lambda candidate: not candidate.route.startswith("onsite:"))


async def main():
    extensions = Extensions(
        identity=ApiKeys(), classifier=Tickets(), quality=OwnEvaluations(), strategy=OnSiteFirst()
    )
    async with open_governor(CONFIG, database="extensions.db", extensions=extensions) as governor:
        session = await governor.session("ticket-7", headers={"X-Api-Key": "key-1"})
        async for attempt in session.request("BUG-7: the export is empty"):
            async with attempt:
                attempt.report(Usage(input_tokens=9, output_tokens=80))
        print(session.user_id, attempt.decision.task_type, attempt.decision.candidates)


anyio.run(main)
