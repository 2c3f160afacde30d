import asyncio
import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from kafka.errors import KafkaConnectionError

from monitor.config import settings
from monitor.config.cluster import Cluster
from monitor.errors import DivmonError
from monitor.kafka.auth.options import client_options

PASSWORD = "correct horse+battery"
LOGIN = {"sasl_username": "alice", "sasl_password": PASSWORD}


def test_a_login_or_a_certificate_turns_tls_on():
    assert Cluster().protocol == "PLAINTEXT"
    assert Cluster(tls_ca_file="ca.pem").protocol == "SSL"
    assert Cluster(**LOGIN).protocol == Cluster(sasl_token_file="token").protocol == "SASL_SSL"
    assert Cluster(**LOGIN, security_protocol="sasl_plaintext").protocol == "SASL_PLAINTEXT"


def test_both_libraries_get_the_same_options_and_no_repr_shows_a_secret(tmp_path, monkeypatch):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbf" + PASSWORD.encode() + b"\r\n  \r\n")
    monkeypatch.setenv("DIVMON_SASL_PASSWORD_FILE", str(tmp_path / "password"))
    from_file = settings.load({"sasl_username": "alice", "sasl_mechanism": "scram-sha-512"}).cluster
    given = Cluster(**LOGIN, sasl_mechanism="SCRAM-SHA-512")
    for options in (client_options(from_file), client_options(from_file, asynchronous=True), client_options(given)):
        assert PASSWORD not in repr(options)
        assert options.pop("ssl_context").check_hostname
        assert options == {
            "bootstrap_servers": ["127.0.0.1:9092"],
            "security_protocol": "SASL_SSL",
            "sasl_mechanism": "SCRAM-SHA-512",
            "sasl_plain_username": "alice",
            "sasl_plain_password": PASSWORD,
        }
    assert PASSWORD not in f"{settings.Settings(cluster=given)} {Cluster(tls_key_password=PASSWORD)}"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"broker": f"kafka://alice:{PASSWORD}@host:9092"}, "HOST:PORT"),
        ({"broker": "host:65536"}, "HOST:PORT"),
        ({"broker": ","}, "HOST:PORT"),
        ({"security_protocol": "TLS"}, "one of PLAINTEXT, SSL"),
        ({**LOGIN, "security_protocol": "SSL"}, "--sasl-username has no use"),
        ({"tls_ca_file": __file__, "security_protocol": "PLAINTEXT"}, "--tls-ca-file has no use"),
        ({**LOGIN, "sasl_mechanism": "GSSAPI"}, "one of PLAIN"),
        ({"sasl_password": PASSWORD}, "needs --sasl-username"),
        ({**LOGIN, "sasl_password_file": __file__}, "keep one"),
        ({"sasl_username": "alice", "sasl_password_file": PASSWORD}, "cannot read"),
        ({"sasl_username": "alice", "sasl_password_file": __file__}, "on one line"),
        ({"sasl_mechanism": "OAUTHBEARER"}, "needs either"),
        ({**LOGIN, "sasl_token_url": "http://login.example/token"}, "https://"),
        ({"sasl_token_file": "token", "sasl_mechanism": "PLAIN"}, "no use"),
        ({"sasl_token_file": "token", "sasl_extensions": "cluster"}, "NAME=VALUE"),
        ({"tls_ca_file": "absent.pem"}, "cannot read absent.pem"),
        ({"tls_ca_file": __file__}, "no PEM certificate"),
        ({"tls_key_file": __file__}, "--tls-cert-file"),
        ({"tls_key_file": f"-----BEGIN PRIVATE KEY----- {PASSWORD}"}, "path of a file"),
    ],
)
def test_settings_that_cannot_work_are_refused_without_the_secret(given, words):
    with pytest.raises(DivmonError, match=re.escape(words)) as refusal:
        client_options(Cluster(**given))
    assert PASSWORD not in str(refusal.value)


def test_addresses_as_people_type_them():
    assert Cluster(broker=" a:1, b_2.example ,[::1]:3,").servers == ["a:1", "b_2.example:9092", "[::1]:3"]


def test_an_encrypted_key_is_never_asked_for_on_the_terminal(tmp_path):
    issued = trustme.CA().issue_cert("client")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    encrypted = key.private_bytes(*form, serialization.BestAvailableEncryption(PASSWORD.encode()))
    (path := tmp_path / "client.pem").write_bytes(encrypted + issued.cert_chain_pems[0].bytes())
    assert "ssl_context" in client_options(Cluster(tls_cert_file=str(path), tls_key_password=PASSWORD))
    for password in (None, "wrong"):
        with pytest.raises(DivmonError, match="--tls-key-password"):
            client_options(Cluster(tls_cert_file=str(path), tls_key_password=password))


def test_a_token_file_is_read_for_each_login(tmp_path):
    cluster = Cluster(sasl_token_file=str(path := tmp_path / "token"), sasl_extensions="cluster=c1, pool=p")
    blocking, awaited = (
        each["sasl_oauth_token_provider"]
        for each in (client_options(cluster), client_options(cluster, asynchronous=True))
    )
    for token in ("first", "second"):
        path.write_text(token + "\n")
        assert blocking.token() == asyncio.run(awaited.token()) == token
    assert blocking.extensions() == awaited.extensions() == {"cluster": "c1", "pool": "p"}


def test_the_client_credentials_grant():
    asked, answers = [], [(401, {}), (200, {}), (200, {"access_token": "a", "expires_in": 0})]
    answers.append((200, {"access_token": "b", "expires_in": "3600"}))

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            form = self.rfile.read(int(self.headers["Content-Length"]))
            asked.append((base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")), form))
            status, answer = answers.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        cluster = Cluster(**LOGIN, sasl_token_url=f"http://127.0.0.1:{server.server_port}/token", sasl_scope="a b")
        blocking, awaited = (
            each["sasl_oauth_token_provider"]
            for each in (client_options(cluster), client_options(cluster, asynchronous=True))
        )
        # These are the errors after which each library tries again.
        with pytest.raises(KafkaConnectionError, match="answered 401"):
            blocking.token()
        with pytest.raises(OSError, match="no access_token"):
            asyncio.run(awaited.token())
        assert [blocking.token(), blocking.token(), asyncio.run(awaited.token())] == ["a", "b", "b"]
        server.shutdown()
    assert asked == [(b"alice:correct+horse%2Bbattery", b"grant_type=client_credentials&scope=a+b")] * 4


def test_the_settings_repr_shows_no_token():
    loaded = settings.load({"http_token": PASSWORD})
    assert loaded.http.http_token == PASSWORD
    assert PASSWORD not in repr(loaded)
