"""The order in which a session's records go to their two topics.

Kafka keeps no order between topics, and an outage can come between any two writes. An action that got ahead of its
prediction would be signed as unpredicted, and a `session-end` that got ahead of an action would leave a prediction
unfulfilled. So records go in waves: a wave's predictions and receipts are acknowledged before its actions are sent,
and those before the next wave. Wherever delivery stops, and for however long, the outcomes stay the same.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from monitor.sdk.outbox import Letter, Place

# A wave whose fate is unknown is sent again, and the monitor knows a repeat among a session's last 100 records.
MOST_OF_A_SESSION = 90


def waves(letters: Iterable[Letter]) -> Iterator[list[Letter]]:
    sessions: dict[bytes, deque[Letter]] = {}
    for letter in letters:
        sessions.setdefault(letter.key, deque()).append(letter)
    queues = list(sessions.values())
    while queues:
        yield [queue.popleft() for queue in queues for _ in range(_share(queue))]
        queues = [queue for queue in queues if queue]


def _share(queue: deque[Letter]) -> int:
    """How many of a session's next records can go in one wave."""
    ahead = list(islice(queue, MOST_OF_A_SESSION))
    count = 0
    for letter in takewhile(lambda letter: not letter.acts, ahead):
        count += 1
        if letter.place is Place.FENCE:
            return count
    actions = list(takewhile(lambda letter: letter.acts, ahead[count:]))
    count += len(actions)
    # A run of hits pairs the same with its predictions first, so a busy session needs few round trips.
    if all(action.place is Place.LOOSE for action in actions):
        for index, letter in enumerate(takewhile(lambda letter: letter.place is Place.LOOSE, ahead[count:]), count):
            if letter.acts:
                count = index + 1
    return count
