"""The options that the settings become for both client libraries."""

import logging
import os
import ssl
from typing import Any

from monitor.config.cluster import MECHANISMS, Cluster, Security, one_of
from monitor.config.secrets import secret
from monitor.errors import DivmonError

# At the DEBUG level these print whole requests and records: passwords, tokens and argument values.
_WIRE_LOGGERS = (
    "kafka.net.connection",
    "kafka.protocol.parser",
    "kafka.producer.kafka",
    "kafka.producer.sender",
    "aiokafka.conn",
    "aiokafka.producer.producer",
)


def client_options(cluster: Cluster, *, asynchronous: bool = False) -> dict[str, Any]:
    """Keyword arguments for a client of kafka-python or of aiokafka. They differ only in how they ask for a token.

    Raises `DivmonError` if the settings cannot work.
    """
    for name in _WIRE_LOGGERS:
        logging.getLogger(name).addFilter(_above_debug)
    protocol = cluster.protocol
    options: dict[str, Any] = {"bootstrap_servers": cluster.servers, "security_protocol": protocol}
    if "SSL" in protocol:
        options["ssl_context"] = _tls_context(cluster)
    if "SASL" in protocol:
        options |= _login(cluster, asynchronous)
    return options


def _tls_context(cluster: Cluster) -> ssl.SSLContext:
    ca, certificate, key = (_readable(cluster, name) for name in ("tls_ca_file", "tls_cert_file", "tls_key_file"))
    password = secret(cluster.tls_key_password, cluster.tls_key_password_file, "--tls-key-password")
    try:
        context = ssl.create_default_context(cafile=ca)
    except ssl.SSLError:
        raise DivmonError(f"--tls-ca-file: {ca} holds no PEM certificate; convert DER, JKS or PKCS #12") from None
    if not certificate:
        if key or password:
            raise DivmonError("a TLS key needs its certificate; set --tls-cert-file")
        return context

    def unlock() -> str:
        # Left to itself, OpenSSL would ask on the terminal.
        if password is None:
            raise DivmonError(f"the key in {key or certificate} is encrypted; set --tls-key-password")
        return password

    try:
        context.load_cert_chain(certificate, key, unlock)
    except ssl.SSLError:
        raise DivmonError(
            f"cannot use the client certificate {certificate}; check that it is PEM, that --tls-key-file is its"
            " PEM key, and --tls-key-password if the key is encrypted"
        ) from None
    return context


def _login(cluster: Cluster, asynchronous: bool) -> dict[str, Any]:
    oauth = any((cluster.sasl_token_file, cluster.sasl_token_url, cluster.sasl_scope, cluster.sasl_extensions))
    implied = "OAUTHBEARER" if oauth else "PLAIN"
    mechanism = one_of(cluster.sasl_mechanism or implied, MECHANISMS, "--sasl-mechanism")
    password = secret(cluster.sasl_password, cluster.sasl_password_file, "--sasl-password")
    if mechanism == "OAUTHBEARER":
        from monitor.kafka.auth.oauth import provider  # it loads a client library, which settings alone do not need

        return {"sasl_mechanism": mechanism, "sasl_oauth_token_provider": provider(cluster, password, asynchronous)}
    if oauth:
        raise DivmonError(f"OAuth settings have no use with --sasl-mechanism {mechanism}; leave one of them out")
    if not cluster.sasl_username or not password:
        raise DivmonError(f"SASL {mechanism} needs --sasl-username and --sasl-password (or --sasl-password-file)")
    return {"sasl_mechanism": mechanism, "sasl_plain_username": cluster.sasl_username, "sasl_plain_password": password}


def _readable(security: Security, setting: str) -> str | None:
    if not (given := getattr(security, setting)):
        return None
    flag = "--" + setting.replace("_", "-")
    if "-----BEGIN" in given:
        raise DivmonError(f"{flag} takes the path of a file, not its contents")
    path: str = os.path.expanduser(given)
    try:
        with open(path, "rb"):
            return path
    except OSError as error:
        raise DivmonError(f"{flag}: cannot read {path}: {error.strerror}") from None


def _above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG
