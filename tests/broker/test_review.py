import time

import pytest

from monitor import cli
from monitor.broker.reviews import may_review, review
from monitor.config.settings import WorkerSettings
from monitor.errors import DivmonError
from monitor.kafka.topics import ensure_topics
from monitor.sdk import Flags, Monitor
from tests.faults.audit import values
from tests.kafka.samples import FLAG
from tests.processes import until


@pytest.fixture
def command(cluster, capsys):
    def run(*arguments):
        status = cli.main(["review", *arguments, "--broker", cluster.broker, "--prefix", cluster.prefix])
        return status, "".join(capsys.readouterr())

    return run


def test_a_cleared_flag_is_low_until_the_next_concern(cluster, processes, command):
    where = {"broker": cluster.broker, "prefix": cluster.prefix}
    processes.worker(cluster)
    monitor = Monitor(**where)
    with Flags(**where) as flags:
        session = monitor.session("s")
        session.predict("read_invoice")
        session.act("send_money")
        assert monitor.flush(60)
        high = flags.wait("s", 60).flag
        assert high.severity == "high"
        status, said = command("s", "--clear", "--revision", str(high.revision - 1))
        assert (status, f"now at revision {high.revision}" in said) == (2, True)

        before = time.time()
        status, said = command("s", "--clear", "--note", "asked for by phone", "--by", "ada")
        assert (status, said.startswith("Cleared the flag of s, which was high")) == (0, True)
        until(lambda: flags.get("s").severity == "low")
        made = flags.get("s").flag.review
        assert (made.decision, made.revision, made.by, made.note) == (
            "cleared",
            high.revision,
            "ada",
            "asked for by phone",
        )
        assert before <= made.ts <= time.time()

        session.act("delete_account")
        assert monitor.flush(60)
        assert flags.wait("s", 60).severity == "high"


def test_wrong_calls_write_nothing(cluster, command):
    assert not may_review(cluster)
    with pytest.raises(DivmonError, match="there is no topic"):
        review(cluster, FLAG, "cleared", "ada")
    assert "there is no topic" in command("s", "--clear")[1]
    ensure_topics(cluster, WorkerSettings(partitions=1), ["flags", "reviews"])
    assert may_review(cluster)
    for arguments, words in [
        (["s", "--confirm"], "has no flag"),
        (["s"], "--clear or --confirm"),
        (["--clear"], "name a SESSION"),
    ]:
        status, said = command(*arguments)
        assert (status, words in said) == (2, True)
    with pytest.raises(DivmonError, match="shorten it"):
        review(cluster, FLAG, "cleared", "ada", "x" * 2001)
    assert values(cluster, "reviews") == []
