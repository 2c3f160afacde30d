"""Against a broker with a SASL_SSL listener, which these variables name.

DIVMON_TEST_SECURED_BROKER is its HOST:PORT, and DIVMON_TEST_TLS_CA_FILE its issuer. DIVMON_TEST_SASL_MECHANISMS lists
those to try. DIVMON_TEST_SASL_USERNAME and DIVMON_TEST_SASL_PASSWORD, or DIVMON_TEST_SASL_TOKEN_FILE, log in a user
with a worker's rights on all names that start with `test-`.
"""

import logging
import os
import uuid

import pytest

from monitor.config.cluster import Cluster
from monitor.errors import DivmonError
from monitor.kafka.admin import connect
from monitor.sdk import Monitor, signatures

BROKER = os.environ.get("DIVMON_TEST_SECURED_BROKER")
MECHANISMS = os.environ.get("DIVMON_TEST_SASL_MECHANISMS", "PLAIN").split(",")

pytestmark = pytest.mark.skipif(not BROKER, reason="needs a SASL_SSL broker in DIVMON_TEST_SECURED_BROKER")


@pytest.fixture(params=MECHANISMS)
def secured(request, monkeypatch):
    """Sets the login once, in the environment, for the worker and the SDK alike."""
    login = ["SASL_TOKEN_FILE"] if request.param == "OAUTHBEARER" else ["SASL_USERNAME", "SASL_PASSWORD"]
    for name in ("TLS_CA_FILE", *login):
        monkeypatch.setenv(f"DIVMON_{name}", os.environ.get(f"DIVMON_TEST_{name}", ""))
    monkeypatch.setenv("DIVMON_SASL_MECHANISM", request.param)
    return Cluster(broker=BROKER, prefix=f"test-{uuid.uuid4().hex[:12]}")


def test_a_worker_and_the_sdk_log_in(secured, processes, caplog):
    caplog.set_level(logging.DEBUG)
    worker = processes.worker(secured)
    monitor = Monitor(broker=secured.broker, prefix=secured.prefix)
    with monitor.session("s1") as session:
        session.predict("read_file")
        session.act("send_email")
    assert monitor.flush(30)
    found = next(signatures("s1", timeout=60, broker=secured.broker, prefix=secured.prefix))
    assert found.kind == "different_action"
    if not (secret := os.environ.get("DIVMON_SASL_PASSWORD")):
        with open(os.environ["DIVMON_SASL_TOKEN_FILE"]) as file:
            secret = file.read().strip()
    assert secret not in worker.output + caplog.text


def test_a_wrong_password_gets_one_plain_message(secured, processes, monkeypatch, tmp_path):
    (tmp_path / "wrong").write_text("not.the.secret")
    monkeypatch.delenv("DIVMON_SASL_PASSWORD", raising=False)
    name = "DIVMON_SASL_TOKEN_FILE" if "DIVMON_SASL_TOKEN_FILE" in os.environ else "DIVMON_SASL_PASSWORD_FILE"
    monkeypatch.setenv(name, str(tmp_path / "wrong"))
    worker = processes.worker(secured, wait=False)
    assert worker.wait(30) == 2
    (line,) = worker.output.splitlines()
    assert line.startswith(f"divmon: the broker at {BROKER} refused the ")
    assert "not.the.secret" not in line


def test_a_client_without_tls_or_without_a_login_is_told_so():
    trust = {"security_protocol": "SSL", "tls_ca_file": os.environ.get("DIVMON_TEST_TLS_CA_FILE")}
    for given, words in [({}, "speaks TLS"), (trust, "wants a login")]:
        with pytest.raises(DivmonError, match=words), connect(Cluster(broker=BROKER, **given)):
            pass
