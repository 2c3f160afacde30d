"""TLS and SASL: the settings, and the options that they become for both client libraries."""

import logging
import os
import ssl
from typing import Annotated, Any

from msgspec import Meta

from monitor.errors import DivmonError
from monitor.secrets import Discreet, secret

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_SSL", "SASL_PLAINTEXT")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
# At the DEBUG level these print whole requests and records: passwords, tokens and argument values.
_WIRE_LOGGERS = (
    "kafka.net.connection",
    "kafka.protocol.parser",
    "kafka.producer.kafka",
    "kafka.producer.sender",
    "aiokafka.conn",
    "aiokafka.producer.producer",
)

Text = str | None


class Security(Discreet, frozen=True, kw_only=True):
    security_protocol: Annotated[
        Text, Meta(description=f"{', '.join(PROTOCOLS)} (default: SASL_SSL with a login, SSL with a certificate)")
    ] = None
    tls_ca_file: Annotated[Text, Meta(description="PEM certificates to trust, instead of the system's")] = None
    tls_cert_file: Annotated[Text, Meta(description="PEM client certificate, for mutual TLS")] = None
    tls_key_file: Annotated[Text, Meta(description="its PEM key, if that is in another file")] = None
    tls_key_password: Annotated[Text, Meta(description="password of an encrypted key")] = None
    tls_key_password_file: Annotated[Text, Meta(description="file that holds the key's password")] = None
    sasl_mechanism: Annotated[
        Text, Meta(description=f"{', '.join(MECHANISMS)} (default: OAUTHBEARER with a token, else PLAIN)")
    ] = None
    sasl_username: Annotated[Text, Meta(description="user name, or OAuth client id")] = None
    sasl_password: Annotated[Text, Meta(description="password, or OAuth client secret")] = None
    sasl_password_file: Annotated[Text, Meta(description="file that holds the password")] = None
    sasl_token_file: Annotated[Text, Meta(description="file that holds an OAuth token; read for each login")] = None
    sasl_token_url: Annotated[Text, Meta(description="OAuth token endpoint, for the client credentials grant")] = None
    sasl_scope: Annotated[Text, Meta(description="OAuth scope to ask that endpoint for")] = None
    sasl_extensions: Annotated[Text, Meta(description="NAME=VALUE,... to send with an OAuth token")] = None

    @property
    def protocol(self) -> str:
        """Credentials cross the network in the clear only if SASL_PLAINTEXT is asked for by name."""
        given = [name for name in Security.__struct_fields__ if getattr(self, name)]
        sasl, tls = ([name for name in given if name.startswith(kind)] for kind in ("sasl_", "tls_"))
        implied = "SASL_SSL" if sasl else "SSL" if tls else "PLAINTEXT"
        protocol = _choice(self.security_protocol or implied, PROTOCOLS, "--security-protocol")
        for unused in ([] if "SASL" in protocol else sasl) + ([] if "SSL" in protocol else tls):
            flag = "--" + unused.replace("_", "-")
            raise DivmonError(f"{flag} has no use with --security-protocol {protocol}; leave one of them out")
        return protocol

    def client_options(self, asynchronous: bool) -> dict[str, Any]:
        """For aiokafka or for kafka-python. They differ only in how they ask for a token."""
        for name in _WIRE_LOGGERS:
            logging.getLogger(name).addFilter(_above_debug)
        protocol = self.protocol
        options: dict[str, Any] = {"security_protocol": protocol}
        if "SSL" in protocol:
            options["ssl_context"] = self._tls_context()
        if "SASL" in protocol:
            options |= self._login(asynchronous)
        return options

    def _tls_context(self) -> ssl.SSLContext:
        ca, certificate, key = (_readable(self, name) for name in ("tls_ca_file", "tls_cert_file", "tls_key_file"))
        password = secret(self.tls_key_password, self.tls_key_password_file, "--tls-key-password")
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

    def _login(self, asynchronous: bool) -> dict[str, Any]:
        oauth = any((self.sasl_token_file, self.sasl_token_url, self.sasl_scope, self.sasl_extensions))
        implied = "OAUTHBEARER" if oauth else "PLAIN"
        mechanism = _choice(self.sasl_mechanism or implied, MECHANISMS, "--sasl-mechanism")
        password = secret(self.sasl_password, self.sasl_password_file, "--sasl-password")
        if mechanism == "OAUTHBEARER":
            from monitor.kafka.oauth import provider  # it loads a client library, which settings alone do not need

            return {"sasl_mechanism": mechanism, "sasl_oauth_token_provider": provider(self, password, asynchronous)}
        if oauth:
            raise DivmonError(f"OAuth settings have no use with --sasl-mechanism {mechanism}; leave one of them out")
        if not self.sasl_username or not password:
            raise DivmonError(f"SASL {mechanism} needs --sasl-username and --sasl-password (or --sasl-password-file)")
        return {"sasl_mechanism": mechanism, "sasl_plain_username": self.sasl_username, "sasl_plain_password": password}


def _choice(value: str, choices: tuple[str, ...], flag: str) -> str:
    if (chosen := value.strip().upper()) not in choices:
        raise DivmonError(f"{flag} is {value!r}; it must be one of {', '.join(choices)}")
    return chosen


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
