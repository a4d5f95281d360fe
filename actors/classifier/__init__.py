"""The classifier actor: what kind of work a step is, and how hard."""

from ...protocol.messages import Classified, Classify, ToClassifier
from ..actor import Actor
from .stages import classify


class Classifier(Actor[ToClassifier]):
    name = "classifier"

    def handle(self, message: ToClassifier) -> None:
        if isinstance(message, Classify):
            return message.reply.send(classify(message.prompt, None))
        classification = message.classification or classify(message.prompt, message.previous)
        return self.system.router.send(Classified(message, classification))
