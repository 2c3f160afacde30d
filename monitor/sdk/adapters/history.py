"""What an adapter has seen of a conversation, from the messages that its framework hands to the model."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any

from monitor.core.conversations.conversation import Conversation
from monitor.core.conversations.messages import Part, Text, ToolCall, ToolResult, read_message
from monitor.sdk.opinions.question import EARLIER_CALLS, QuotedCall, bounded


class SeenConversation:
    """It is no part of a snapshot, but for the user's `requests`: another process reads the messages again."""

    def __init__(self, conversation: Conversation | None = None, delegated: bool = False) -> None:
        self.requests: list[str] = []
        self.conversation = conversation or Conversation()
        self.calls: deque[QuotedCall] = deque(maxlen=EARLIER_CALLS)
        self.system = ""  # the system prompt
        self.delegated = delegated
        self._read: dict[int, tuple[Any, list[Part]]] = {}  # by place, since each turn repeats the messages
        self._seen: set[tuple[int, int]] = set()

    def recall(self, requests: Sequence[str]) -> None:
        """Put back earlier requests, which the messages may have lost."""
        self.requests = bounded([*(text for text in requests if text not in self.requests), *self.requests])
        self.conversation.request = ""
        for text in self.requests:
            self.conversation.add(Text("person", text))

    def delegate(self) -> "SeenConversation":
        """A sub-agent's. Its task was written by a model that may have been steered, so the user's requests stand."""
        history = SeenConversation(self.conversation.delegate(), delegated=True)
        history.requests = self.requests
        history.calls += self.calls
        return history

    def read(self, messages: Sequence[Any], opening: bool = False) -> None:
        """Take what is new in `messages`, which may repeat, trim or summarise those before.

        Only the `opening` messages of a run add to the requests.
        """
        system, times = [], Counter[int]()
        for fingerprint, part in self._parts(messages, opening):
            if type(part) is Text and part.by == "system":
                system.append(part.text)
            elif type(part) is Text and part.by == "person" and opening:
                self.requests = [*(text for text in self.requests if text != part.text), part.text]
            times[fingerprint] += 1
            if (key := (fingerprint, times[fingerprint])) not in self._seen:
                self._seen.add(key)
                self.add(part)
        self.system = "\n\n".join(dict.fromkeys(system)) or self.system
        self.requests = bounded(self.requests)

    def add(self, part: Part) -> None:
        if type(part) is ToolCall and part.name:
            self.calls.append(QuotedCall(part.name, part.args, self.conversation.origins(part.name, part.args)))
        if not (type(part) is Text and part.by == "person" and part.text in self.conversation.request):
            self.conversation.add(part)

    def _parts(self, messages: Sequence[Any], opening: bool) -> Iterator[tuple[int, Part]]:
        """A tool can add a message in the user's role after its result. So only a run's own request may stand there."""
        after_result = False
        for place, message in enumerate(messages, 1):
            known, parts = self._read.get(place, (None, []))
            if known is not message and known != message:
                parts = [message] if isinstance(message, Part) else read_message(message)
                self._read[place] = message, parts
            doubted = self.delegated or (after_result and not (opening and place == len(messages)))
            for part in parts:
                other = doubted and type(part) is Text and part.by == "person"
                yield _fingerprint(part), Text("other", part[1] or "") if other else part
            kinds = set(map(type, parts))
            after_result = (ToolResult in kinds and ToolCall not in kinds) or (after_result and kinds == {Text})


def _fingerprint(part: Part) -> int:
    """Python keeps a string's hash, so a long result is not read again at each turn."""
    return hash(tuple(field if isinstance(field, str) else repr(field) for field in part))
