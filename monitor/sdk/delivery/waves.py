"""The order in which a session's records go to their two topics.

Kafka keeps no order between topics, and an outage can come between any two writes. An action that got ahead of its
prediction would be signed as unpredicted, and a `session-end` that got ahead of an action would leave a prediction
unfulfilled. So records go in waves: a wave's predictions and receipts are acknowledged before its actions are sent,
and those before the next wave. Wherever delivery stops, and for however long, the outcomes stay the same.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from monitor.sdk.delivery.sender import Buffered, Ordering

# A wave whose fate is unknown is sent again, and the monitor knows a repeat among a session's last 100 records.
MOST_OF_A_SESSION = 90


def waves(records: Iterable[Buffered]) -> Iterator[list[Buffered]]:
    sessions: dict[bytes, deque[Buffered]] = {}
    for record in records:
        sessions.setdefault(record.key, deque()).append(record)
    queues = list(sessions.values())
    while queues:
        yield [queue.popleft() for queue in queues for _ in range(_share(queue))]
        queues = [queue for queue in queues if queue]


def _share(queue: deque[Buffered]) -> int:
    """How many of a session's next records can go in one wave."""
    ahead = list(islice(queue, MOST_OF_A_SESSION))
    count = 0
    for record in takewhile(lambda record: not record.is_action, ahead):
        count += 1
        if record.ordering is Ordering.FENCE:
            return count
    actions = list(takewhile(lambda record: record.is_action, ahead[count:]))
    count += len(actions)
    # A run of hits pairs the same with its predictions first, so a busy session needs few round trips.
    if all(action.ordering is Ordering.LOOSE for action in actions):
        for index, record in enumerate(
            takewhile(lambda record: record.ordering is Ordering.LOOSE, ahead[count:]), count
        ):
            if record.is_action:
                count = index + 1
    return count
