"""Where the broker is, how to log in to it, and what the topics are called."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from monitor.config.secrets import Discreet
from monitor.errors import DivmonError

Topic = Literal["predictions", "actions", "signatures", "flags", "drift", "dead-letters", "baselines", "reviews"]
InternalTopic = Literal["state", "routed", "tallies", "progress", "spans"]
Role = Topic | InternalTopic
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")]

DEFAULT_BROKER = "127.0.0.1:9092"
_ADDRESS = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?")
PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_SSL", "SASL_PLAINTEXT")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")

_Text = str | None


class Security(Discreet, frozen=True, kw_only=True):
    security_protocol: Annotated[
        _Text, Meta(description=f"{', '.join(PROTOCOLS)} (default: SASL_SSL with a login, SSL with a certificate)")
    ] = None
    tls_ca_file: Annotated[_Text, Meta(description="PEM certificates to trust, instead of the system's")] = None
    tls_cert_file: Annotated[_Text, Meta(description="PEM client certificate, for mutual TLS")] = None
    tls_key_file: Annotated[_Text, Meta(description="its PEM key, if that is in another file")] = None
    tls_key_password: Annotated[_Text, Meta(description="password of an encrypted key")] = None
    tls_key_password_file: Annotated[_Text, Meta(description="file that holds the key's password")] = None
    sasl_mechanism: Annotated[
        _Text, Meta(description=f"{', '.join(MECHANISMS)} (default: OAUTHBEARER with a token, else PLAIN)")
    ] = None
    sasl_username: Annotated[_Text, Meta(description="user name, or OAuth client id")] = None
    sasl_password: Annotated[_Text, Meta(description="password, or OAuth client secret")] = None
    sasl_password_file: Annotated[_Text, Meta(description="file that holds the password")] = None
    sasl_token_file: Annotated[_Text, Meta(description="file that holds an OAuth token; read for each login")] = None
    sasl_token_url: Annotated[_Text, Meta(description="OAuth token endpoint, for the client credentials grant")] = None
    sasl_scope: Annotated[_Text, Meta(description="OAuth scope to ask that endpoint for")] = None
    sasl_extensions: Annotated[_Text, Meta(description="NAME=VALUE,... to send with an OAuth token")] = None

    @property
    def protocol(self) -> str:
        """Credentials cross the network in the clear only if SASL_PLAINTEXT is asked for by name."""
        given = [name for name in Security.__struct_fields__ if getattr(self, name)]
        sasl, tls = ([name for name in given if name.startswith(kind)] for kind in ("sasl_", "tls_"))
        implied = "SASL_SSL" if sasl else "SSL" if tls else "PLAINTEXT"
        protocol = one_of(self.security_protocol or implied, PROTOCOLS, "--security-protocol")
        for unused in ([] if "SASL" in protocol else sasl) + ([] if "SSL" in protocol else tls):
            flag = "--" + unused.replace("_", "-")
            raise DivmonError(f"{flag} has no use with --security-protocol {protocol}; leave one of them out")
        return protocol


def one_of(value: str, choices: tuple[str, ...], flag: str) -> str:
    if (chosen := value.strip().upper()) not in choices:
        raise DivmonError(f"{flag} is {value!r}; it must be one of {', '.join(choices)}")
    return chosen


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
