"""The classifier actor: what kind of work a step is, and how hard."""

from collections.abc import Callable
from functools import partial

from ...protocol.config.policy import Policy
from ...protocol.errors import Code
from ...protocol.host import TaskClassifier
from ...protocol.messages import Admit, Classify, Close, Sender
from ...protocol.snapshot import Snapshot
from ...protocol.values import Classification, Prompt
from ..runtime.actor import Stage
from ..runtime.callbacks import Callbacks
from ..runtime.mailbox import Mailbox
from . import stages
from .llm import LlmStage

ToClassifier = Admit | Classify | Close


class Classifier(Stage[ToClassifier]):
    name = "classifier"

    def __init__(
        self,
        mailbox: Mailbox[ToClassifier],
        *,
        router: Sender[Admit | Close],
        policy: Snapshot[Policy],
        model: Callable[..., Classification],
        llm: LlmStage,
        extension: TaskClassifier | None,
        callbacks: Callbacks,
    ) -> None:
        super().__init__(mailbox, router)
        self._router, self._policy, self._callbacks = router, policy, callbacks
        self._model, self._llm, self._extension = model, llm, extension

    def handle(self, message: ToClassifier) -> None:
        assert not isinstance(message, Close)
        prompt, admit = _prompt_of(message), message if isinstance(message, Admit) else None
        found = admit.findings.classification if admit else None
        found = found or stages.given(
            self._model, prompt, admit.request.previous if admit else None
        )
        if found is not None:
            return self._pass_on(message, found)
        if self._extension is not None and not (admit and admit.request.side_call):
            work = partial(self._ask_extension, self._extension, message)
            return self.later(message, work, router=self._router)
        found = stages.read(self._model, prompt)
        if admit and self._llm.applies(admit, found):
            if (cached := self._llm.recall(admit)) is None:
                return self.later(admit, partial(self._ask_llm, admit, found), router=self._router)
            found = cached
        return self._pass_on(message, found)

    async def _ask_extension(self, extension: TaskClassifier, message: Admit | Classify) -> None:
        prompt = _prompt_of(message)
        found = await self._callbacks.ask(
            "the custom classifier", Code.GOVERNOR_UNAVAILABLE, _checked, extension.classify, prompt
        )
        if found is None or found.confidence < self._policy.current.rules.auto.confidence_threshold:
            found = stages.read(self._model, prompt)
        if isinstance(message, Admit) and self._llm.applies(message, found):
            return await self._ask_llm(message, found)
        return self._pass_on(message, found)

    async def _ask_llm(self, message: Admit, local: Classification) -> None:
        self._pass_on(message, await self._llm.ask(message, local))

    def _pass_on(self, message: Admit | Classify, found: Classification) -> None:
        if isinstance(message, Admit):
            self._router.send(message.knowing(message.findings._replace(classification=found)))
        else:
            message.reply.send(found)


def _prompt_of(message: Admit | Classify) -> Prompt:
    return message.request.prompt if isinstance(message, Admit) else message.prompt


def _checked(answer: Classification | None) -> Classification | None:
    return None if answer is None else Classification.checked(answer, "custom")
