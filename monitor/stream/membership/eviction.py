"""For the embedded broker alone, which never drops a dead member: that would keep its shards, or keep newcomers out."""

from contextlib import suppress
from math import inf

from aiokafka.protocol.admin import DescribeGroupsRequest
from aiokafka.protocol.group import LeaveGroupRequest

from monitor.stream.connection import GROUP, Connection, Unavailable
from monitor.stream.progress.clock import monotonic
from monitor.stream.progress.peers import DEAD_SECONDS, Peers

_LOOK_SECONDS = 2.0


class Evictor:
    def __init__(self, connection: Connection, peers: Peers) -> None:
        self._connection = connection
        self._peers = peers
        self._looked_at = -inf

    async def run(self, *, ready: bool) -> None:
        """Remove the members that do not report, and those that share a client id.

        A client that was frozen joins again as a new member. Which of the two is live cannot be told, but that one
        will join once more.
        """
        if self._peers.silence(ready=ready) <= DEAD_SECONDS or monotonic() - self._looked_at <= _LOOK_SECONDS:
            return
        self._looked_at = monotonic()
        group, alive = self._connection.cluster.group, self._peers.alive()
        with suppress(Unavailable):
            response = await self._connection.ask_coordinator(GROUP, group, DescribeGroupsRequest([group]))
            members = [member[:2] for described in response.groups for member in described[5]]
            clients = [client_id for _, client_id in members]
            for member_id, client_id in members:
                if client_id not in alive or clients.count(client_id) > 1:
                    await self._connection.ask_coordinator(GROUP, group, LeaveGroupRequest(group, member_id))
