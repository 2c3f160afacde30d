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

from monitor.errors import DivmonError
from monitor.kafka.internals import RawConnection
from monitor.terminal import printable

STEP_SECONDS = 5.0
_TLS_ALERT = b"\x15\x03"


class Unreachable(DivmonError):
    """Nothing answers at an address. Unlike a refused login, this may pass."""


def probe(address: str, options: Mapping[str, Any]) -> list[str]:
    """Log in at `address` with a client's `options`, and return the addresses that the brokers advertise."""
    protocol = options["security_protocol"]
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    with ExitStack() as stack:
        connection = stack.enter_context(_dial(address, host, int(port)))
        if "SSL" in protocol:
            connection = stack.enter_context(_secure(address, host, connection, options["ssl_context"]))
        raw = RawConnection(connection)
        _greet(address, raw, "SSL" in protocol)
        if "SASL" in protocol:
            with _failing(f"the broker at {address} hung up during the login; check the --sasl-* settings"):
                _log_in(address, host, raw, options)
        remedy = "check its log" if "SASL" in protocol else "if it wants a login, set --sasl-username and its password"
        with _failing(f"the broker at {address} hung up on the first request; {remedy}"):
            brokers = raw.brokers()
    return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in brokers]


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


def _greet(address: str, raw: RawConnection, tls: bool) -> None:
    try:
        raw.ask_versions()
    except (OSError, KafkaError) as error:
        if raw.first_bytes.startswith(_TLS_ALERT):
            raise DivmonError(
                f"the broker at {address} speaks TLS; set --security-protocol SSL or SASL_SSL, or --tls-ca-file"
            ) from None
        if raw.first_bytes:
            raise DivmonError(f"what answers at {address} is not a Kafka broker; check --broker") from None
        # Under TLS 1.3, a client hears that its certificate was refused only after the handshake.
        if tls and not isinstance(error, TimeoutError):
            raise _turned_away(address) from None
        raise Unreachable(f"{address} takes a connection but does not answer as a Kafka broker") from None


def _log_in(address: str, host: str, raw: RawConnection, options: Mapping[str, Any]) -> None:
    name = options["sasl_mechanism"]
    code, mechanisms = raw.choose_mechanism(name)
    if code == IllegalSaslStateError.errno:
        raise DivmonError(f"the broker at {address} takes no login on this port; leave out the --sasl-* settings")
    if code:
        offered = printable(", ".join(sorted(mechanisms))) or "none"
        raise DivmonError(f"the broker at {address} does not take SASL {name}; set --sasl-mechanism (it has {offered})")
    if raw.log_in(host, options):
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
