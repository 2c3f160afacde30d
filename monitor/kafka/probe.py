"""Finds out why a broker cannot be used.

The client libraries retry every failure alike and then report a timeout. This takes their first steps one at a time
(connect, TLS, versions, login, metadata), so that the step that fails names the cause.
"""

import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from kafka.errors import IllegalSaslStateError, KafkaError
from kafka.net.sasl import get_sasl_mechanism
from kafka.protocol.metadata import ApiVersionsRequest, MetadataRequest
from kafka.protocol.parser import KafkaProtocol
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

from monitor.errors import DivmonError
from monitor.terminal import printable

STEP_SECONDS = 5.0
_TLS_ALERT = b"\x15\x03"
_SASL_ROUNDS = 4


class Unreachable(DivmonError):
    """Nothing answers at an address. Unlike a refused login, this may pass."""


class _Line:
    """One blocking connection."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._protocol = KafkaProtocol(client_id="divmon")
        self.heard = b""  # the start of what the other side has sent

    def ask(self, request: Any) -> Any:
        self._protocol.send_request(request)
        self._connection.sendall(self._protocol.send_bytes())
        while data := self._connection.recv(65536):
            self.heard = self.heard or data[:8]
            for _, response in self._protocol.receive_bytes(data):
                return response
        raise ConnectionResetError


def probe(address: str, options: Mapping[str, Any]) -> list[str]:
    """Log in at `address` with a client's `options`, and return the addresses that the brokers advertise."""
    protocol = options["security_protocol"]
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    with ExitStack() as stack:
        connection = stack.enter_context(_dial(address, host, int(port)))
        if "SSL" in protocol:
            connection = stack.enter_context(_secure(address, host, connection, options["ssl_context"]))
        line = _Line(connection)
        _greet(address, line, "SSL" in protocol)
        if "SASL" in protocol:
            with _failing(f"the broker at {address} hung up during the login; check the --sasl-* settings"):
                _log_in(address, host, line, options)
        remedy = "check its log" if "SASL" in protocol else "if it wants a login, set --sasl-username and its password"
        with _failing(f"the broker at {address} hung up on the first request; {remedy}"):
            brokers = line.ask(MetadataRequest(version=4, topics=[], allow_auto_topic_creation=False)).brokers
    return [
        f"[{broker.host}]:{broker.port}" if ":" in broker.host else f"{broker.host}:{broker.port}" for broker in brokers
    ]


def locate(addresses: list[str], options: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The first of `addresses` that answers, and what `probe` returns for it."""
    for address in addresses[:-1]:
        try:
            return address, probe(address, options)
        except Unreachable:
            continue
    return addresses[-1], probe(addresses[-1], options)


def _dial(address: str, host: str, port: int) -> socket.socket:
    try:
        return socket.create_connection((host, port), STEP_SECONDS)
    except (socket.gaierror, UnicodeError):
        cause = "the name is not known"
    except OSError as error:
        cause = (error.strerror or "no answer").lower()
    raise Unreachable(f"cannot reach a Kafka broker at {address}: {cause}")


def _secure(address: str, host: str, connection: socket.socket, context: ssl.SSLContext) -> ssl.SSLSocket:
    try:
        return context.wrap_socket(connection, server_hostname=host.rstrip("."))
    except ssl.SSLCertVerificationError as error:
        cause = error.verify_message.rstrip(".")
        remedy = "give its issuer's certificate with --tls-ca-file"
        if "mismatch" in cause:
            remedy = "connect by a name that the certificate has"
        elif "expired" in cause or "not yet valid" in cause:
            remedy = "renew it, or check this machine's clock"
        raise DivmonError(f"the certificate of the broker at {address} is not trusted ({cause}); {remedy}") from None
    except OSError as error:
        if isinstance(error, ssl.SSLError) and "ALERT" in (error.reason or ""):
            raise _turned_away(address) from None
        raise DivmonError(
            f"{address} does not answer in TLS; use the broker's TLS port or, if it has none,"
            " --security-protocol PLAINTEXT or SASL_PLAINTEXT"
        ) from None


def _greet(address: str, line: _Line, tls: bool) -> None:
    try:
        line.ask(ApiVersionsRequest(version=0))
    except (OSError, KafkaError) as error:
        if line.heard.startswith(_TLS_ALERT):
            raise DivmonError(
                f"the broker at {address} speaks TLS; set --security-protocol SSL or SASL_SSL, or --tls-ca-file"
            ) from None
        if line.heard:
            raise DivmonError(f"what answers at {address} is not a Kafka broker; check --broker") from None
        # Under TLS 1.3, a client hears that its certificate was refused only after the handshake.
        if tls and not isinstance(error, TimeoutError):
            raise _turned_away(address) from None
        raise Unreachable(f"{address} takes a connection but does not answer as a Kafka broker") from None


def _log_in(address: str, host: str, line: _Line, options: Mapping[str, Any]) -> None:
    name = options["sasl_mechanism"]
    reply = line.ask(SaslHandshakeRequest(version=1, mechanism=name))
    if reply.error_code == IllegalSaslStateError.errno:
        raise DivmonError(f"the broker at {address} takes no login on this port; leave out the --sasl-* settings")
    if reply.error_code:
        offered = printable(", ".join(sorted(reply.mechanisms))) or "none"
        raise DivmonError(f"the broker at {address} does not take SASL {name}; set --sasl-mechanism (it has {offered})")
    mechanism = get_sasl_mechanism(name)(host=host, **{**options, "security_protocol": ""})
    for _ in range(_SASL_ROUNDS):
        reply = line.ask(SaslAuthenticateRequest(version=0, auth_bytes=mechanism.auth_bytes()))
        if reply.error_code:
            break
        mechanism.receive(reply.auth_bytes)
        if mechanism.is_authenticated():
            return
    if name == "OAUTHBEARER":
        raise DivmonError(f"the broker at {address} refused the OAuth token; check its expiry, audience and scope")
    raise DivmonError(
        f"the broker at {address} refused the {name} login of {options['sasl_plain_username']!r};"
        " check --sasl-username and --sasl-password"
    )


def _turned_away(address: str) -> DivmonError:
    return DivmonError(
        f"the broker at {address} ended the TLS handshake; if it wants a client certificate, give one that it trusts"
        " with --tls-cert-file and --tls-key-file"
    )


@contextmanager
def _failing(message: str) -> Iterator[None]:
    try:
        yield
    except (OSError, KafkaError, ValueError) as error:
        # A token that cannot be had brings a message of its own.
        raise DivmonError(str(error.__cause__) if isinstance(error.__cause__, DivmonError) else message) from None
