"""What an adapter has seen of a conversation, from the messages that its framework hands to the model."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from monitor.core.conversations.conversation import Conversation
from monitor.core.conversations.messages import Part, Text, ToolCall, ToolResult, from_no_person, read_message
from monitor.sdk.opinions.question import EARLIER_CALLS, QuotedCall, bounded


class MadeCall:
    """Its origins are looked up only if a second opinion is asked for, in what had been read when it was made."""

    def __init__(self, name: str, args: Any, conversation: Conversation) -> None:
        self._name, self._args, self._conversation = name, args, conversation.delegate()

    @cached_property
    def quoted(self) -> QuotedCall:
        return QuotedCall(self._name, self._args, self._conversation.origins(self._name, self._args))


class SeenConversation:
    """It is no part of a snapshot, but for the user's `requests`: another process reads the messages again."""

    def __init__(self, conversation: Conversation | None = None, delegated: bool = False) -> None:
        self.requests: list[str] = []
        self.conversation = conversation or Conversation()
        self.calls: deque[MadeCall] = deque(maxlen=EARLIER_CALLS)
        self.system = ""  # the system prompt
        self.delegated = delegated
        # By place, since each turn repeats the messages: each with its parts, their fingerprints and their types.
        self._read: dict[int, tuple[Any, list[tuple[int, Part]], set[type]]] = {}
        self._count = 0  # of the messages that the model was last given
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
        self._count = len(messages)
        self._take(self._parts(messages, 1, opening), opening)

    def read_reply(self, reply: Sequence[Any]) -> None:
        """The model's answer to the messages that were read last."""
        self._take(self._parts(reply, self._count + 1, opening=False), opening=False)

    def _take(self, parts: Iterator[tuple[int, Part]], opening: bool) -> None:
        system, times = [], dict[int, int]()
        for fingerprint, part in parts:
            if type(part) is Text and part.by == "system":
                system.append(part.text)
            elif type(part) is Text and part.by == "person" and opening:
                self.requests = [*(text for text in self.requests if text != part.text), part.text]
            times[fingerprint] = times.get(fingerprint, 0) + 1
            if (key := (fingerprint, times[fingerprint])) not in self._seen:
                self._seen.add(key)
                self.add(part)
        self.system = "\n\n".join(dict.fromkeys(system)) or self.system
        if opening:
            self.requests = bounded(self.requests)

    def add(self, part: Part) -> None:
        if type(part) is ToolCall and part.name:
            self.calls.append(MadeCall(part.name, part.args, self.conversation))
        if not (type(part) is Text and part.by == "person" and part.text in self.conversation.request):
            self.conversation.add(part)

    def _parts(self, messages: Sequence[Any], first: int, opening: bool) -> Iterator[tuple[int, Part]]:
        """A tool can add a message in the user's role after its result. So only a run's own request may stand there."""
        after_result = False
        for place, message in enumerate(messages, first):
            known = self._read.get(place)
            if known is None or (known[0] is not message and known[0] != message):
                read = [message] if isinstance(message, Part) else read_message(message)
                known = self._read[place] = message, [(_fingerprint(part), part) for part in read], set(map(type, read))
            _, parts, kinds = known
            if Text in kinds and (self.delegated or (after_result and not (opening and place == len(messages)))):
                yield from zip((each[0] for each in parts), from_no_person([each[1] for each in parts]), strict=True)
            else:
                yield from parts
            after_result = (ToolResult in kinds and ToolCall not in kinds) or (after_result and kinds == {Text})


def _fingerprint(part: Part) -> int:
    return hash(tuple(field if isinstance(field, str) else repr(field) for field in part))
