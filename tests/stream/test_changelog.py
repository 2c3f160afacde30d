from random import Random

import msgspec
import pytest

from monitor.errors import DivmonError
from monitor.stream.state import changelog
from monitor.stream.state.changelog import HEAD, VERSION, Changelog, Head


class Topic:
    """A partition that is never compacted, which is the hardest case for a restore."""

    def __init__(self):
        self.records = []

    def commit(self, log, changes):
        log.entries.update(changes)
        self.records += [(key, value and bytes(value)) for key, value in log.write()]
        log.end = len(self.records)

    def read(self):
        head = msgspec.json.decode(self.records[-1][1], type=Head)
        latest = dict(self.records[head.start :])
        return head, {key: value for key, value in latest.items() if value is not None and key != HEAD}

    def restore(self):
        head, parts = self.read()
        log = Changelog(head, len(self.records))
        log.load(parts, "the topic")
        return log


@pytest.mark.parametrize("seed", range(5))
def test_a_restore_gives_the_entries_and_reads_about_twice_their_size(seed, monkeypatch):
    monkeypatch.setattr(changelog, "SLACK_BYTES", 20_000)
    monkeypatch.setattr(changelog, "PART_BYTES", 3000)
    random, topic, entries = Random(seed), Topic(), {}
    log = Changelog(Head(VERSION, 1), 0)
    for commit in range(600):
        keys = [
            random.choice([f"s{n}", b"page/%d" % n]) for n in random.choices(range(commit // 3, commit // 3 + 60), k=9)
        ]
        changes = {key: random.choice([None, random.randbytes(random.randint(1, 2000))]) for key in keys}
        topic.commit(log, changes)
        entries = {key: value for key, value in (entries | changes).items() if value is not None}
        if random.random() < 0.1:
            log = topic.restore()
            assert dict(log.entries) == entries

    live = sum(map(len, entries.values()))
    kept = sum(len(value or b"") for value in dict(topic.records).values())
    assert kept < 2.2 * live + 20_000
    topic.commit(log, dict.fromkeys(entries))
    for _ in range(40):
        topic.commit(log, {"s": b"x"})
    assert sum(len(value or b"") for _, value in topic.records[topic.read()[0].start :]) < 20_000


def test_a_topic_that_has_lost_a_segment_is_refused():
    topic, log = Topic(), Changelog(Head(VERSION, 1), 0)
    for name in "abc":
        topic.commit(log, {name: b"1"})
    topic.records[2] = (HEAD, b"")
    with pytest.raises(DivmonError, match="has lost records"):
        topic.restore()


def test_one_change_writes_little_however_long_the_ids_are():
    topic, log = Topic(), Changelog(Head(VERSION, 1), 0)
    topic.commit(log, {f"{n}" + "长" * 1000: b"entry" for n in range(2000)})
    for _ in range(3):
        log.entries.write("s", b"entry")
        assert sum(len(value or b"") for _, value in log.write()) < 1000


def test_idle_entries_are_written_again_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(changelog, "SLACK_BYTES", 20_000)
    topic, log = Topic(), Changelog(Head(VERSION, 1), 0)
    for commit in range(200):
        topic.commit(log, {f"idle {commit}.{n}": bytes(1000) for n in range(5)})
    for _ in range(1500):
        before = len(topic.records)
        topic.commit(log, {f"busy {n}": bytes(1000) for n in range(5)})
        assert sum(len(value or b"") for _, value in topic.records[before:]) < 80_000
    assert sum(map(len, topic.read()[1].values())) < 2.5 * log.entries.size
    assert dict(topic.restore().entries) == dict(log.entries)
