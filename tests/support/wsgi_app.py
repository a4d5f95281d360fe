"""An application that opens its governor, and makes a call, before its server forks."""

import atexit
import os
from contextlib import ExitStack

from openai import OpenAI

from llm_governor import blocking
from llm_governor.harness.openai import govern


def create(url):
    stack = ExitStack()
    atexit.register(stack.close)
    governor = stack.enter_context(blocking.open_governor("governor.yml"))
    client = govern(governor.session("s"), {"p": OpenAI(base_url=url, api_key="none")})

    def ask(text):
        reply = client.chat.completions.create(messages=[{"role": "user", "content": text}])
        return reply.choices[0].message.content

    def application(environ, start_response):
        answer = ask(environ["PATH_INFO"].removeprefix("/"))
        start_response("200 OK", [("x-pid", str(os.getpid()))])
        return [answer.encode()]

    ask("warm up")
    return application
