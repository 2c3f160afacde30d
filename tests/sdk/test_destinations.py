"""Where records go: to a URL, or nowhere."""

import shutil
import socket
import subprocess
import sys

import pytest

from monitor.sdk import DivmonError, Monitor
from tests.sdk.intake import intake


@pytest.fixture
def bound(monkeypatch):
    monkeypatch.setattr("monitor.sdk.delivery.sender._RETRY_SECONDS", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as made:
        yield made


def url(bound):
    return f"http://127.0.0.1:{bound.getsockname()[1]}"


def test_only_a_workers_yes_counts_as_delivery(bound, caplog):
    replies, keys = [(401, b""), (503, b""), (302, b""), (200, b"<p>Log in to this network")], []

    def answer(request, _):
        assert (request.path, request.headers["Authorization"]) == ("/v1/records", "Bearer s3cret")
        keys.append(request.headers["Idempotency-Key"])
        return replies.pop(0) if replies else None

    with intake(bound, answer) as rows:
        monitor = Monitor(url=url(bound) + "/", http_token="s3cret")
        with monitor.session(humility=False) as session:
            for number in range(100):
                session.predict("a", {"n": number})
                session.act("a", {"n": number})
        assert monitor.flush()
    assert [row["type"] for row in rows] == ["prediction", "action"] * 100 + ["session-end"]
    assert len(set(keys[:5])) == 1 and len(set(keys)) >= 3
    assert "check http_token" in caplog.text and "s3cret" not in caplog.text


def test_what_is_too_large_is_split_and_then_sent_without_its_arguments(bound):
    with intake(bound, lambda _, body: (413, b"") if len(body) > 1000 else None) as rows:
        monitor = Monitor(url=url(bound))
        session = monitor.session(humility=False)
        for size in (400, 400, 2000, 400):
            session.act("a", {"text": "x" * size})
        assert monitor.flush()
        session.act("a" * 1000)
        assert not monitor.flush()
    assert [row.get("past_limit") or row.get("unjudged") for row in rows] == [None, None, True, None, "lost"]


@pytest.mark.parametrize("wrong", ["127.0.0.1:4318", "file:///x", "http://me:s3cret@127.0.0.1", "http://127.0.0.1:x"])
def test_a_url_that_cannot_work_is_refused_at_once(wrong):
    with pytest.raises(DivmonError, match="url must be like") as refusal:
        Monitor(url=wrong)
    assert "s3cret" not in str(refusal.value)


WITHOUT_KAFKA = """
import sys
sys.modules["kafka"] = None
from monitor.sdk import DivmonError, Monitor
for monitor in (Monitor(), Monitor()):
    print(monitor.session().act("send_money", {"amount": 1}, block=True).refused, monitor.flush())
for wrong in ('Monitor(broker="127.0.0.1:1")', "from monitor.sdk import Flags"):
    try:
        exec(wrong)
    except DivmonError as error:
        print("`kafka` extra" in str(error))
"""


def test_without_a_kafka_library_it_judges_and_says_once_that_records_go_nowhere():
    done = subprocess.run([sys.executable, "-c", WITHOUT_KAFKA], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "False", "True", "False", "True", "True"]
    assert done.stderr.count("records go nowhere") == 1


def test_a_token_that_http_cannot_carry_is_refused_and_not_quoted(bound):
    with pytest.raises(DivmonError, match="http_token holds a character") as refusal:
        Monitor(url=url(bound), http_token="s3cret\nmore")
    assert "s3cret" not in str(refusal.value)


def test_a_folder_that_is_cleaned_away_is_made_again_and_stays_private(tmp_path):
    monitor = Monitor(folder=tmp_path / "records")
    shutil.rmtree(tmp_path / "records")
    monitor.session().act("a")
    assert monitor.flush() and {path.stat().st_mode & 0o077 for path in (tmp_path / "records").iterdir()} == {0}
