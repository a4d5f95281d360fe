"""The classifier actor: what kind of work a step is, and how hard."""

from functools import partial

from ...protocol.errors import Code
from ...protocol.messages import Admit, Classified, Classify, ToClassifier
from ...protocol.values import Classification
from ..runtime.actor import Actor
from ..system import System
from . import stages
from .llm import LlmStage


class Classifier(Actor[ToClassifier]):
    name = "classifier"

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self._model = system.classify_text
        self._llm = LlmStage(system)

    def handle(self, message: ToClassifier) -> None:
        if isinstance(message, Admit):
            found = message.classification or stages.given(
                self._model, message.prompt, message.previous
            )
        else:
            found = stages.given(self._model, message.prompt, None)
        if found is not None:
            return self._pass_on(message, found)
        if self.system.extensions.classifier is not None and not _is_errand(message):
            return self.later(message, partial(self._ask_extension, message))
        found = stages.read(self._model, message.prompt)
        if isinstance(message, Admit) and self._llm.applies(message, found):
            if (cached := self._llm.recall(message)) is None:
                return self.later(message, partial(self._ask_llm, message, found))
            found = cached
        return self._pass_on(message, found)

    async def _ask_extension(self, message: ToClassifier) -> None:
        system = self.system
        assert system.extensions.classifier is not None
        found = await system.callbacks.ask(
            "the custom classifier",
            Code.GOVERNOR_UNAVAILABLE,
            _checked,
            system.extensions.classifier.classify,
            message.prompt,
        )
        if found is None or found.confidence < system.ledger.policy.rules.auto.confidence_threshold:
            found = stages.read(self._model, message.prompt)
        if isinstance(message, Admit) and self._llm.applies(message, found):
            return await self._ask_llm(message, found)
        return self._pass_on(message, found)

    async def _ask_llm(self, message: Admit, local: Classification) -> None:
        self._pass_on(message, await self._llm.ask(message, local))

    def _pass_on(self, message: ToClassifier, found: Classification) -> None:
        if isinstance(message, Classify):
            message.reply.send(found)
        else:
            self.system.router.send(Classified(message, found))


def _is_errand(message: ToClassifier) -> bool:
    return isinstance(message, Admit) and message.errand is not None


def _checked(answer: Classification | None) -> Classification | None:
    return None if answer is None else Classification.checked(answer, "custom")
