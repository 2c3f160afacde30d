from pathlib import Path
from unittest import mock

import msgspec
import numpy as np
import pytest

from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.stats.drift import store as agent_store
from monitor.stats.drift.fleet import Fleet
from monitor.stats.tally import Tally
from tests.stats.rows import START, drifts, stepped, story, tally

SECONDS = 40
RULES = Rules(grace=5)


def traffic(seed, count=12_000):
    """Three agents with tied times, and an incident for each. One has a second domain only from the incident on."""
    random = np.random.default_rng(seed)
    share = np.arange(count) / count
    session = np.arange(count) // 300 * 30 + random.integers(0, 30, count)
    incident = (share > 0.4) & (share < 0.7)
    diverged = random.random(count) < np.where(incident, 0.45, 0.08)
    return tally(
        np.where(diverged, random.choice(["different_args", "unpredicted_action"], count), "matched"),
        session=session,
        time=START + (share * SECONDS).round(1),
        confidence=random.choice([-1, 0.8, 0.9, 1], count),
        agent=np.array(["a", "b", "c"])[session % 3],
        domain=np.where((session % 2 == 0) | ((session % 3 == 0) & (share < 0.5)), "x", "y"),
        tool=random.choice(["read", "write"], count),
        version=np.where(incident, "v2", "v1"),
        wait=np.where(diverged, random.choice([0, 5], count), 0),
    )


def arrivals(rows, shards, random, backlog):
    """Each second's tallies and their `at`, from shards that lag by different amounts."""
    at = np.floor((rows.times - START) / (10 if backlog else 1)) + 1
    shard = (rows.sessions % np.uint64(shards)).astype(int)
    lags = random.integers(0, 4, shards)
    origin = START + (1e6 if backlog else 0)
    for second in range(1, SECONDS + 16):
        batches = [
            (rows.take((shard == index) & (at == second - lag)), origin + second - lag)
            for index, lag in enumerate(lags)
        ]
        random.shuffle(batches)
        yield [(Tally.decode(batch.encode()), at) for batch, at in batches], origin + second - lags.max()


def in_order(records):
    return sorted(records, key=lambda record: (record.ts, record.agent, record.domain or "", record.signal))


def store(entries, fleet):
    entries.update(fleet.changes())
    for key in [key for key, value in entries.items() if value is None]:
        del entries[key]


@pytest.mark.parametrize("backlog", [False, True], ids=["live", "backlog"])
@pytest.mark.parametrize("shards", [1, 3, 8])
def test_any_sharding_and_restoring_gives_the_records_of_replay(shards, backlog):
    rows, random = traffic(shards), np.random.default_rng(shards)
    fleet, entries, records = Fleet(RULES), {}, []
    for batches, progress in arrivals(rows, shards, random, backlog):
        for batch, at in batches:
            fleet.add(batch, at)
        found = fleet.advance(progress)
        records += found
        if found or random.random() < 0.3:
            store(entries, fleet)
            if random.random() < 0.5:
                before, fleet = fleet, Fleet(RULES)
                fleet.restore(entries)
                assert set(fleet.open_episodes()) == set(before.open_episodes())
    expected = drifts(rows, grace=5)
    assert {(record.agent, record.domain) for record in expected} >= {("a", None), ("a", "x"), ("b", "y")}
    assert in_order(records) == expected
    store(entries, fleet)
    assert not [key for key in entries if key.startswith("held/")]
    assert fleet.advance(progress + 1) == []
    assert fleet.changes() == {}


def test_a_backlog_that_is_due_at_once_is_scored_a_part_at_a_time(monkeypatch):
    monkeypatch.setattr("monitor.stats.drift.fleet.ROWS_PER_ADVANCE", 1000)
    rows, fleet, entries = traffic(0), Fleet(RULES), {}
    for shard in range(3):
        fleet.add(rows.take(rows.sessions % np.uint64(3) == shard), START + 1e6)
    records, advances = fleet.advance(START + 1e6), 0
    while not advances or fleet.behind:
        store(entries, fleet)
        fleet = Fleet(RULES)
        fleet.restore(entries)
        records += fleet.advance(START + 2e6)
        advances += 1
    assert 10 <= advances <= 12
    assert in_order(records) == drifts(rows, grace=5)


@pytest.mark.parametrize("slab", [301, 5000])
def test_replay_does_not_depend_on_its_slabs(slab):
    rows, fleet = traffic(0), Fleet(RULES, ordered=True)
    for start in range(0, len(rows), slab):
        part = rows.take(slice(start, start + slab))
        fleet.add(part, part.times[-1])
        fleet.advance(part.times[-1])
    assert fleet.finish() == drifts(rows, grace=5)


@pytest.mark.parametrize("skew", [365 * 86_400, -3600])
def test_a_session_with_a_wrong_clock_neither_stalls_nor_misdates(skew):
    index = np.arange(12_000)
    wild = index % 10 == 0
    rows = tally(
        stepped(0, (9000, 0.05), (3000, 0.5)),
        session=np.where(wild, -1, index // 20),
        time=START + index / 100 + wild * skew,
    )
    fleet, found = Fleet(RULES), []
    for second in range(120):
        fleet.add(rows.take(index // 100 == second), START + second + 1)
        found += [(second, record) for record in fleet.advance(START + second + 1)]
    ((second, record),) = found
    assert 90 <= second <= 98
    assert abs(record.since - START - 90) < 2
    assert 90 <= record.ts - START <= 95


def test_since_is_after_a_pause():
    index = np.arange(4000)
    (start,) = drifts(tally(stepped(0, (3000, 0.0), (1000, 1.0)), time=START + index + (index >= 3000) * 40_000))
    assert start.since == START + 43_000


def test_every_agent_of_a_large_fleet_gets_its_turn():
    agent = np.arange(60_000) % 100
    rows = tally(stepped(0, (40_000, 0.0), (20_000, 0.9)), agent=agent.astype(str), session=np.arange(60_000))
    fleet = Fleet(RULES)
    fleet.add(rows, START + 1e6)
    records = [record for second in range(10) for record in fleet.advance(START + 2e6 + 3 * second)]
    assert len({record.agent for record in records}) == len(fleet.open_episodes()) == 100


def test_live_series_are_scored_once_a_round_however_often_it_advances():
    fleet, scored = Fleet(RULES), []
    fleet.add(tally(stepped(0, (2000, 0.05)), time=START), START)
    with mock.patch("monitor.stats.drift.fleet.score", lambda inputs, _: scored.extend(inputs)):
        for tenth in range(300):
            fleet.add(tally([False] * 20, time=START + tenth / 10), START + tenth / 10)
            fleet.advance(START + tenth / 10)
    assert len(scored) == 9


@pytest.mark.parametrize("seed", range(3))
def test_an_agent_that_is_released_without_end_still_has_its_bad_version_named(monkeypatch, seed):
    """Its 150 versions need 600 labels. It is stored and restored at random, and version 100 brings an episode."""
    random, index = np.random.default_rng(seed), np.arange(45_000)
    version = np.minimum(index // 250, 150) - np.clip(index // 250 - 100, 0, 8)
    tool = random.choice(["read", "write"], len(index))
    rows = tally(
        random.random(len(index)) < np.where((version == 100) & (tool == "write"), 0.8, 0.05),
        time=START + index / 100,
        version=version.astype(str),
        tool=tool,
        domain=random.choice(["x", "y"], len(index)),
    )
    expected = drifts(rows, grace=5)
    monkeypatch.setattr("monitor.stats.drift.agent.MOST_LABELS", 128)
    fleet, entries, records = Fleet(RULES), {}, []
    for second in range(2, 460, 2):
        fleet.add(rows.take((index // 200) == second // 2 - 1), START + second)
        records += fleet.advance(START + second)
        store(entries, fleet)
        if random.random() < 0.2:
            fleet = Fleet(RULES)
            fleet.restore(entries)

    def told(record):
        tool = record.explanation and record.explanation.tools[0]
        return record.id, record.state, record.ts, record.current, record.version, tool

    assert {record.version for record in records if record.state == "started"} == {"100"}
    assert list(map(told, in_order(records))) == list(map(told, expected))


def test_a_flood_of_names_is_forgotten_and_evicts_no_real_agent(monkeypatch):
    monkeypatch.setattr(agent_store, "MOST_NEW", 100)
    fleet, entries = Fleet(RULES), {}
    fleet.add(tally(stepped(0, (2000, 0.05), (500, 0.6))), START + 1e6)
    for wave in range(1, 20):
        fleet.add(tally([True] * 500, agent=[f"{wave}-{name}" for name in range(500)]), START + 1e6 + 100 * wave)
        fleet.advance(START + 1e6 + 100 * wave + 99)
        store(entries, fleet)
    assert len(entries) <= 102
    assert fleet.open_episodes() == [("a", None, "surprise_rate", "up")]


def test_the_episodes_of_an_agent_that_has_gone_are_ended():
    fleet, entries = Fleet(RULES), {}
    fleet.add(tally(stepped(0, (2000, 0.05), (500, 0.6))), START + 1e6)
    assert story(fleet.advance(START + 1e6 + 100)) == ["up"]
    store(entries, fleet)
    assert story(fleet.advance(START + 1e6 + agent_store.SILENCE + 1)) == ["evicted"]
    store(entries, fleet)
    assert (fleet.open_episodes(), entries) == ([], {})


def test_a_quiet_agent_stores_little():
    fleet = Fleet(RULES)
    fleet.add(tally(stepped(0, (5000, 0.1))), START + 1e6)
    fleet.advance(START + 1e6 + 100)
    fleet.changes()
    fleet.add(tally([False] * 20, time=START + 5000), START + 1e6 + 100)
    fleet.advance(START + 1e6 + 200)
    assert sum(map(len, fleet.changes().values())) < 500


@pytest.mark.parametrize("version", [1, 2])
def test_state_of_each_format_opens(version):
    entries = msgspec.msgpack.decode((Path(__file__).parent / f"state-{version}.msgpack").read_bytes())
    assert {key.split("/")[0] for key in entries} == {"agent", "since", "held"}
    fleet = Fleet(RULES)
    fleet.restore(entries)
    assert fleet.open_episodes() == [("a", None, "surprise_rate", "up")]
    fleet.add(tally(stepped(0, (1000, 0.05)), time=START + 1000 + np.arange(1000)), START + 1e6)
    assert story(fleet.finish()) == ["returned"]


def test_newer_or_damaged_state_is_refused():
    with pytest.raises(DivmonError, match=r"format 3.*upgrade"):
        Fleet(RULES).restore({"agent/a": b"\x03"})
    with pytest.raises(DivmonError, match="damaged"):
        Fleet(RULES).restore({"agent/a": b"\x01\x92"})


@pytest.mark.parametrize("seed", range(3))
def test_an_agent_has_the_same_records_alone_as_among_others(seed):
    """The agents differ in size, levels and times of change, and their sessions have the same ids."""
    random, index = np.random.default_rng(seed), np.arange(20_000)
    agent = random.choice(12, len(index), p=random.dirichlet(np.ones(12)))
    rows = tally(
        random.random(len(index)) < random.choice([0.02, 0.2, 0.7], (12, 4))[agent, index // 5000],
        session=index // 200 * 10 + random.integers(0, 10, len(index)),
        confidence=random.choice([-1, 0.6, 0.9], (12, 2))[agent, index // 10_000],
        agent=agent.astype(str),
        domain=random.choice(["x", "y"], len(index)),
    )
    alone = [record for number in range(12) for record in drifts(rows.take(agent == number))]
    assert len({record.agent for record in alone}) > 5
    assert drifts(rows) == in_order(alone)
