"""An agent that would call tools for ever is brought to a last answer."""

import anyio

from llm_governor import Prompt, Usage, open_governor


async def main():
    async with open_governor({"models": {"acme:large": {}}}, database="task_budget.db") as governor:
        session = await governor.session("chat-42", user="ada")
        task = session.task("fix-the-build", max_tokens=2500)
        task.reset()  # so that a second run of this example starts afresh
        prompt, done = Prompt("Fix the build", tools=True), False
        while not done:
            async for attempt in session.request(prompt, model="acme:large"):
                async with attempt:
                    attempt.report(Usage(input_tokens=900, output_tokens=100))
            done = attempt.finalize
            print("a last answer" if done else "a tool call", await task.status())
            prompt = Prompt("still broken", tools=True, tool_result=True)


anyio.run(main)
