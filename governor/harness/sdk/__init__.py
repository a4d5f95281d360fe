"""What the `openai` and `anthropic` adapters share.

Both SDKs build each call in a resource class, which hands it to its client's `post`. A
`ClientProxy` stands in for that client. So `create`, `parse` and `stream` stay the SDK's own, and
every one of them passes through the attempt loop.
"""

from .clients import ClientProxy, Completer, GovernedClient, Methods, completer
from .description import Sdk

__all__ = ["ClientProxy", "Completer", "GovernedClient", "Methods", "Sdk", "completer"]
