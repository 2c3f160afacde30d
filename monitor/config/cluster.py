"""Where the broker is, how to log in to it, and what the topics are called."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from monitor.config.security import Security
from monitor.errors import DivmonError

Topic = Literal["predictions", "actions", "signatures", "flags", "drift", "dead-letters", "baselines", "reviews"]
InternalTopic = Literal["state", "routed", "tallies", "progress", "spans"]
Role = Topic | InternalTopic
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")]

DEFAULT_BROKER = "127.0.0.1:9092"
_ADDRESS = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?")


class Cluster(Security, frozen=True):
    """Kafka"""

    broker: Annotated[str | None, Meta(description="HOST:PORT, or several with commas between")] = None
    prefix: Annotated[Name, Meta(description="start of every topic and group name")] = "divmon"
    predictions_topic: Annotated[Name | None, Meta(description="instead of PREFIX.predictions")] = None
    actions_topic: Annotated[Name | None, Meta(description="instead of PREFIX.actions")] = None
    signatures_topic: Annotated[Name | None, Meta(description="instead of PREFIX.signatures")] = None
    flags_topic: Annotated[Name | None, Meta(description="instead of PREFIX.flags")] = None
    drift_topic: Annotated[Name | None, Meta(description="instead of PREFIX.drift")] = None
    dead_letters_topic: Annotated[Name | None, Meta(description="instead of PREFIX.dead-letters")] = None
    baselines_topic: Annotated[Name | None, Meta(description="instead of PREFIX.baselines")] = None
    reviews_topic: Annotated[Name | None, Meta(description="instead of PREFIX.reviews")] = None

    @property
    def servers(self) -> list[str]:
        """Clients that are given no broker look where the embedded one listens."""
        addresses = [_ADDRESS.fullmatch(part) for part in (self.broker or DEFAULT_BROKER).replace(",", " ").split()]
        if not addresses or not all(address and 0 < int(address[2] or 1) < 65536 for address in addresses):
            # The value is left out, since a URL may hold a password.
            raise DivmonError("--broker must be HOST:PORT, or several with commas between, with no scheme or login")
        return [f"{address[1]}:{address[2] or 9092}" for address in addresses if address]

    @property
    def group(self) -> str:
        return self.prefix

    def topic(self, role: Role) -> str:
        return getattr(self, f"{role.replace('-', '_')}_topic", None) or f"{self.prefix}.{role}"
