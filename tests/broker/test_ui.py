"""`divmon ui`, on a broker and in Chromium."""

import json
import re
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import msgspec
import pytest
from kafka import KafkaProducer
from playwright.sync_api import expect

from monitor.broker.embedded import EmbeddedBroker
from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.core.records.flags import Review, ReviewRecord
from monitor.core.results import OutcomeKey, Outcomes
from monitor.kafka.auth.options import client_options
from monitor.kafka.reader import Reader
from monitor.kafka.topics import ensure_topics
from monitor.sdk import Flags, Monitor
from monitor.stats.tally import Tally
from monitor.web.server import feed as feeding
from monitor.web.server import history
from monitor.web.server.data import LiveData
from monitor.web.server.feed import Feed
from monitor.web.server.reviews import ReviewWriter
from monitor.web.views import sessions
from tests.processes import DIVMON, free_port, get, until
from tests.web.pages import MARKUP, chromium, cut_off, drift, flag, look_up, signature, tab, tally

AGENT, TOOL, SESSION = (f"{what} {MARKUP}" for what in ("agent", "tool", "session"))


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def publish(cluster):
    """Writes to one of the monitor's topics, as a worker would."""
    ensure_topics(cluster, WorkerSettings(partitions=2))
    with closing(KafkaProducer(**client_options(cluster))) as producer:

        def publish(role, values, ago=0, partition=None):
            for value in values:
                session = value.get("session_id") if isinstance(value, dict) else getattr(value, "session_id", None)
                data = value.encode() if hasattr(value, "encode") else msgspec.json.encode(value)
                stamp = int((time.time() - ago) * 1000)
                producer.send(
                    cluster.topic(role), data, session and session.encode(), partition=partition, timestamp_ms=stamp
                )
            producer.flush()

        yield publish


def start(processes, cluster, *options):
    ui = processes.divmon("ui", "--broker", cluster.broker, "--prefix", cluster.prefix, "--ui-port", 0, *options)
    ui.url = until(lambda: ui.poll() is not None or re.findall(r"live page at (\S+)/", ui.output))[0]
    return ui


@contextmanager
def resources_of(cluster):
    """Yields a function from a resource's name and key to its data."""
    with Feed(cluster) as feed:
        until(lambda: not feed.history.filling)
        data = LiveData(feed, ReviewWriter(feed))
        yield lambda name, *key: json.loads(getattr(data, name)(*key))


def post(ui, review, **headers):
    headers = {"Content-Type": "application/json", **headers}
    try:
        with urlopen(Request(ui.url + "/review", msgspec.json.encode(review), headers)) as response:
            return response.status, ""
    except HTTPError as error:
        return error.code, error.read().decode()


def reviews_on(cluster):
    with Reader(cluster, ["reviews"]) as reader:
        found = []
        while not reader.caught_up:
            found += reader.poll()
    return [msgspec.json.decode(record.value, type=ReviewRecord).review for record in found]


@pytest.mark.slow
def test_a_review_reaches_a_gate_after_the_session_is_over_and_survives_restarts(browser, processes, cluster, publish):
    worker = processes.worker(cluster, "--grace", "0.2", wait=False)
    ui = start(processes, cluster)
    with tab(browser, ui.url) as page, Flags(broker=cluster.broker, prefix=cluster.prefix) as gate:
        assert "default-src 'none'" in page.goto(ui.url).headers["content-security-policy"]
        expect(page.locator("#nothing")).to_contain_text("No outcome has arrived yet")
        events = [{"session_id": SESSION, "agent": AGENT, "step": step, "action": "read"} for step in range(5)]
        publish("predictions", [*events, {"session_id": "plans", "agent": "dreamer", "action": "read"}])
        publish("actions", [events[0], {**events[1], "action": TOOL, "args": {"iban": "DE89-3704"}}, *events[2:4]])
        expect(page.locator("#tiles")).to_contain_text("1 of 4 actions")
        expect(page.locator("#status")).to_contain_text("The monitor is up")
        publish("predictions", [{"session_id": SESSION, "type": "session-end"}])

        page.goto(f"{ui.url}/sessions?agent={quote(AGENT)}")
        page.locator("#sessions tbody a").first.click()
        expect(page.locator("h1")).to_have_text(f"Session {SESSION}")
        expect(page.locator("td[data-label=Done]")).to_have_text(["read", TOOL, "read", "read", "never called"])
        assert "DE89" not in page.content()
        assert gate.get(SESSION).flag.severity == "high"
        page.get_by_label("Your name").fill("Ada")
        page.get_by_label("Note").fill(MARKUP)
        page.get_by_role("button", name="Clear").click()
        reviewed = re.compile(rf"cleared by\s+Ada\s+at 20\d\d-.*: {re.escape(MARKUP)}")
        expect(page.locator("#reviewed")).to_have_text(reviewed)
        until(lambda: gate.get(SESSION).flag.severity == "low")

        look_up(page, MARKUP)
        expect(page.locator("#results a")).to_have_text([AGENT, TOOL, SESSION])
        page.goto(f"{ui.url}/agent/?name=dreamer")
        expect(page.locator("#nothing")).to_contain_text("It has no outcome yet")
        assert page.evaluate("window.ran") is None

    for process in (worker, ui):
        process.terminate()
        process.wait(30)
    ui = start(processes, cluster)
    with tab(browser, ui.url) as page:
        page.goto(ui.url)
        expect(page.locator("#groups tbody td")).to_contain_text([TOOL, "1 cleared"])
        look_up(page, SESSION)
        expect(page.locator("#reviewed")).to_have_text(reviewed)
        page.get_by_role("button", name="Confirm").click()
        expect(page.locator("#pending")).to_contain_text("No worker has applied it yet")
        processes.worker(cluster, "--grace", "0.2")
        expect(page.locator("#reviewed")).to_contain_text(re.compile("confirmed.*cleared", re.S))
        expect(page.locator("#standing .badge").first).to_have_text("high")


@pytest.mark.slow
def test_only_a_review_of_the_flag_in_view_from_the_page_itself_is_written(browser, processes, cluster, publish):
    revision = 2**53 + 1
    publish("flags", [flag("s", "high", revision=revision)])
    ui, read_only = start(processes, cluster), start(processes, cluster, "--ui-read-only")
    review = {"revisions": {"s": revision}, "decision": "cleared", "by": "Ada"}
    assert post(ui, review, Origin="https://elsewhere.example")[0] == 403
    assert post(ui, review, **{"Sec-Fetch-Site": "same-site"})[0] == 403
    assert post(ui, review, **{"Content-Type": "text/plain"})[0] == 415
    assert post(ui, {**review, "decision": "fine"})[0] == post(ui, {**review, "by": " "})[0] == 400
    assert post(ui, {**review, "revisions": {"never": 1}})[0] == 409
    assert post(read_only, review) == (403, "This page is read-only: divmon ui runs with --ui-read-only.\n")
    with tab(browser, "http://127.0.0.1") as page:
        page.goto(read_only.url + "/session?id=s")
        expect(page.locator("#reviews")).to_contain_text("read-only")
        expect(page.locator("#review")).to_have_count(0)

        page.goto(ui.url + "/session?id=s")
        page.get_by_label("Note").fill("seen")
        publish("flags", [flag("s", "high", revision=revision + 2, reason="it did worse")])
        until(lambda: "it did worse" in get(ui.url + "/data/story?key=s")[1])
        page.get_by_role("button", name="Clear").click()
        expect(page.locator("#refused")).to_contain_text("changed since the page showed it")
        expect(page.locator("#standing")).to_contain_text("it did worse")
        assert reviews_on(cluster) == []
        page.get_by_label("Note").focus()
        publish("flags", [flag("s", "high", revision=revision + 4, reason="and worse still")])
        until(lambda: "and worse still" in get(ui.url + "/data/story?key=s")[1])
        page.get_by_role("button", name="Confirm").click()
        expect(page.locator("#pending")).to_be_visible()
    assert [(each.decision, each.revision, each.note) for each in reviews_on(cluster)] == [
        ("confirmed", revision + 4, "seen")
    ]


@pytest.mark.slow
def test_a_group_is_reviewed_at_once_and_a_review_is_hard_to_undo(browser, processes, cluster):
    where = {"broker": cluster.broker, "prefix": cluster.prefix}
    processes.worker(cluster)
    ui, monitor = start(processes, cluster), Monitor(**where)

    def run(name, *tools):
        session = monitor.session(name, agent="teller")
        session.predict("read_invoice")
        for tool in tools:
            session.act(tool, {})
        assert monitor.flush(60)
        return session

    def command(*arguments):
        done = processes.divmon("review", *arguments, "--broker", cluster.broker, "--prefix", cluster.prefix)
        assert done.wait(60) == 0, done.output
        return done.output

    for name in "abc":
        run(name, "send_report")
    mixed = run("mixed", "send_report", "delete_account")
    with tab(browser, ui.url) as page, Flags(**where) as gate:
        page.goto(ui.url + "/groups?agent=teller")
        expect(page.locator("#groups td[data-label=Waiting]")).to_have_text(["4", "1"])
        page.get_by_role("link", name="send_report").click()
        group = page.url.rpartition("=")[2]
        page.get_by_label("Your name").fill("Ada")
        page.get_by_role("button", name="Clear 3").click()
        expect(page.locator("#standing")).to_contain_text("1 waiting. Earlier reviews: 3 cleared")
        until(lambda: [gate.get(name).severity for name in ("a", "b", "c", "mixed")] == ["low"] * 3 + ["high"])
        page.goto(ui.url + "/groups")
        expect(page.locator("#groups td[data-label='Earlier reviews']")).to_have_text(["new", "3 cleared"])

        # A change of mind, clicked three times.
        page.goto(ui.url + "/session?id=a")
        expect(page.get_by_label("Your name")).to_have_value("Ada")
        confirm = page.get_by_role("button", name="Confirm")
        box = confirm.bounding_box()
        page.mouse.dblclick(box["x"] + 5, box["y"] + 5)
        expect(page.locator("#reviewed .badge")).to_have_text(["confirmed", "cleared"])
        expect(confirm).to_be_focused()
        assert confirm.bounding_box() == box
        page.mouse.click(box["x"] + 5, box["y"] + 5)
        expect(confirm).to_be_disabled()
        assert len(reviews_on(cluster)) == 4

        # A confirmation stays through a later concern, and one of a flag that has moved on is not refused.
        seen = gate.get("mixed").flag.revision
        confirmation = {"revisions": {"mixed": seen}, "decision": "confirmed", "by": "Bo"}
        assert post(ui, confirmation)[0] == 200
        mixed.act("send_money", {})
        assert monitor.flush(60)
        page.goto(ui.url + "/session?id=mixed")
        expect(page.locator("#evidence")).to_contain_text("send_money")
        expect(page.locator("#standing .badge")).to_have_text(["high", "confirmed"])
        assert post(ui, confirmation)[0] == 200
        expect(page.locator("#reviewed .badge")).to_have_text(["confirmed"] * 2)

        # The same from a terminal.
        for name, tools in (("d", ()), ("e", ()), ("both", ("delete_account",))):
            run(name, "send_report", *tools)
            assert gate.wait(name, 60).severity == "high"
        assert re.search(f"{group} +3 waiting  teller, send_report, .*2 cleared, 2 confirmed", command())
        revision = re.search(r"--revision (\d+)", command("--group", group))[1]
        run("later", "send_report")
        assert gate.wait("later", 60).severity == "high"
        said = command("--group", group, "--clear", "--revision", revision)
        assert all(text in said for text in ("Left both,", "Left later,", "Cleared 2 flags"))
        until(lambda: [gate.get(name).severity for name in ("d", "e", "both", "later")] == ["low"] * 2 + ["high"] * 2)

        # A session of two groups is cleared with its variant, which names both.
        for name in ("both-2", "both-3"):
            run(name, "send_report", "delete_account")
            assert gate.wait(name, 60).severity == "high"
        page.goto(f"{ui.url}/group?id={group}")
        expect(page.locator("#reviews")).to_contain_text("Clearing leaves out 3 sessions")
        page.locator("#variants tr", has_text="delete_account").get_by_role("link", name="3 sessions").click()
        expect(page.locator("#variant")).to_contain_text("also in delete_account")
        variant = page.url.rpartition("=")[2]
        assert f"variant {variant}, 3 sessions: send_report; delete_account" in command("--group", group)
        page.get_by_role("button", name="Clear 3").click()
        until(lambda: [gate.get(name).severity for name in ("both", "both-3", "later")] == ["low", "low", "high"])
        run("both-4", "send_report", "delete_account")
        assert gate.wait("both-4", 60).severity == "high"
        assert "Cleared the flag of both-4" in command("--group", variant, "--clear")


def test_without_a_topic_to_write_to_it_is_read_only(cluster):
    with Feed(cluster) as feed:
        assert "read-only" in ReviewWriter(feed).why_read_only()


@pytest.mark.slow
def test_a_refresh_keeps_the_readers_place_and_says_why_it_is_cut_off(browser, processes, cluster, publish):
    publish("tallies", [tally(90, 10, tool=f"tool-{number}") for number in range(15)])
    publish("signatures", [signature("first"), signature("second", 1)])
    ui = start(processes, cluster, "--http-token", "sesame")
    assert [get(ui.url + path)[0] for path in ("/agents", "/data/rows", "/healthz")] == [401, 401, 200]
    with tab(browser, ui.url, http_credentials={"username": "Ada", "password": "wrong"}) as page:
        assert "That token is wrong" in page.goto(ui.url).text()
    login = {"username": "Ada", "password": "sesame"}
    with tab(browser, ui.url, http_credentials=login, viewport={"width": 1200, "height": 400}) as page:
        page.goto(ui.url + "/agent?name=steward")
        page.get_by_text("5 more tools").click()
        page.get_by_role("searchbox").press_sequentially("half an i")
        page.locator("#tools").evaluate("node => node.scrollIntoView()")

        # Sections come and grow above the one that is being read.
        publish("drift", [drift("e")])
        publish("tallies", [tally(0, 500)])
        expect(page.locator("#tiles")).to_contain_text("650 of 2,000 actions")
        expect(page.locator("#drift")).to_contain_text("surprise rate up")
        assert abs(page.locator("#tools").bounding_box()["y"]) < 2
        expect(page.locator("#tools details")).to_have_attribute("open", "")
        page.keyboard.type("d")
        expect(page.get_by_role("searchbox")).to_have_value("half an id")

        # The row with the focus moves down, and its whole section moves up.
        page.get_by_role("link", name="second").focus()
        publish("signatures", [signature("third", 2, severity="high")])
        publish("flags", [flag("second", "high")])
        expect(page.locator("#sessions tbody a")).to_have_text(["third", "second", "first"])
        expect(page.locator("#tools details")).to_have_attribute("open", "")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Session second")
        expect(page.get_by_label("Your name")).to_have_value("Ada")

        page.locator("h1").select_text()
        expect(page.locator("#held")).to_contain_text("while text is selected")
        ui.terminate()
        assert ui.wait(10) == 0
        expect(page.locator("#offline")).to_be_in_viewport()
        expect(page.locator("#offline")).to_contain_text("does not answer")
        start(processes, cluster, "--http-token", "changed", "--ui-port", ui.url.rpartition(":")[2])
        expect(page.locator("#offline")).to_contain_text("no longer accepts your token")
        expect(page.locator("#status")).to_be_hidden()
    assert ui.output == f"live page at {ui.url}/\n"


@pytest.mark.slow
def test_what_a_later_release_writes_is_shown_and_the_highest_revision_stands(browser, processes, cluster, publish):
    later = {"kind": "odd_kind", "severity": "critical", "concerns": ["new_worry"], "attribution": "fate"}
    publish("signatures", [msgspec.to_builtins(signature("s")) | later, "{", "[]", flag("on the wrong topic")])
    unknown = {"severity": "critical", "failure_modes": ["odd_mode"], "verdict": "ODD"}
    publish("flags", [msgspec.to_builtins(flag("s")) | unknown, {"session_id": "stray"}])
    publish("drift", [msgspec.to_builtins(drift("e")) | {"signal": "odd_signal"}])
    publish("progress", ["{}"])
    for name, partitions in (("a", (0, 1)), ("b", (1, 0))):
        publish("flags", [flag(name, "high", revision=9)], partition=partitions[0])
        publish("flags", [flag(name, "none", revision=3)], partition=partitions[1])
    ui = start(processes, cluster)
    with tab(browser, ui.url, viewport={"width": 390, "height": 800}) as page:
        page.goto(ui.url)
        expect(page.locator("#sessions td[data-label=Severity]")).to_have_text(["high", "high", "unknown"])
        expect(page.locator("#drift")).to_contain_text("odd signal up")
        expect(page.locator("#status")).to_contain_text(f"3 records on {cluster.topic('signatures')}")
        assert cut_off(page) == []
        look_up(page, "s")
        expect(page.locator("main")).to_contain_text(re.compile("A gate holds it.*odd mode.*new worry", re.S))
        expect(page.locator(".story")).to_contain_text("odd kind")
        expect(page.locator("#review")).to_be_visible()
        assert cut_off(page) == []


@pytest.mark.slow
@pytest.mark.parametrize(("module", "limit"), [(sessions, "MOST_SESSIONS"), (feeding, "MOST_RECORDS")])
def test_a_session_that_is_not_in_memory_is_found_on_the_topics(cluster, publish, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 20)
    publish("signatures", [signature("é 1", step) for step in range(3)] + [signature(f"s{n}") for n in range(200)])
    publish("flags", [flag("é 1", "low"), *(flag(f"s{number}", "low") for number in range(200))])
    with resources_of(cluster) as resource:

        def found(session):
            answer = resource("story", session)
            return {} if answer["searching"] else answer.get("story", {"missing": True})

        assert "é 1" not in [row["id"] for row in resource("rows", "")["rows"]]
        assert resource("status")["skipped"] or resource("status")["left_out"]["sessions"]
        until(lambda: found("é 1").get("signed") == 3)
        assert found("é 1")["flag"]["severity"] == "low"
        until(lambda: found("never").get("missing"))
        publish("signatures", [signature("é 1", 3)])
        until(lambda: found("é 1").get("signed") == 4)


def test_earlier_tallies_are_counted_once_each_in_its_windows_and_searched_in_all(cluster, publish):
    for count, ago in [(10_000, 3 * 86_400), (1000, 10 * 3600), (100, 2 * 3600), (10, 1800), (1, 0)]:
        publish("tallies", [tally(count, agent=f"caf\u00e9 {count}")] * 3, ago)
    with resources_of(cluster) as resource:
        for window, count in [("5m", 3), ("1h", 33), ("24h", 3333), ("all", 33_333), ("", 33)]:
            assert resource("fleet", window)["figures"]["judged"] == count
        assert resource("status")["figures_since"] is None
        assert [bool(agent["summary"]) for agent in resource("fleet", "5m")["agents"]] == [True, *[False] * 4]


def test_it_says_where_its_figures_and_stories_start_and_what_it_cannot_read(cluster, publish, monkeypatch):
    monkeypatch.setattr(history, "MOST_OFFSETS", 10)
    publish("tallies", [tally(1)] * 50, ago=2 * 86_400)
    publish("tallies", [tally(7), "not a tally"])
    publish("signatures", ["{", signature("s")])
    with resources_of(cluster) as resource:
        assert resource("fleet", "all")["figures"]["judged"] == 7
        status = resource("status")
        assert status["unreadable"] == {cluster.topic(role): 1 for role in ("tallies", "signatures")}
        assert time.time() - 2 * 86_400 < status["figures_since"] < time.time() - 86_400
        assert resource("story", "s")["calls_since"] == status["figures_since"]


def test_sessions_older_than_a_published_baseline_are_not_told_to_publish_one(cluster, publish):
    unmodeled = OutcomeKey("steward", "coding", "planner", "read", "unmodeled_action", None, True)
    publish("tallies", [Tally.of(Outcomes([unmodeled], [0], [time.time()], [0.9], ["s"], [1]))])
    with resources_of(cluster) as resource:

        def advice():
            fleet = resource("fleet", "all")
            return [each["remedy"] for each in (*fleet["findings"], *fleet["agents"][0]["findings"])]

        assert ["learn --publish" in each for each in advice()] == [True, True]
        publish("baselines", [{"agent": "steward", "session_id": "a key"}])
        until(lambda: advice() == ["later sessions are judged by it"] * 2)


@pytest.mark.slow
def test_a_window_lists_what_arrived_in_it_and_what_awaits_a_review(browser, processes, cluster, publish):
    def reviewed(name, severity, decision):
        return flag(name, severity, concerns=("new_target",), review=Review(decision, 1, time.time(), "ada"))

    publish("signatures", [signature("old"), signature("old and high", severity="high")], ago=1000)
    publish("signatures", [signature("many", step) for step in range(5)] + [signature("few", 9)])
    publish("flags", [reviewed("cleared", "low", "cleared"), reviewed("real", "high", "confirmed"), flag("healthy")])
    ui = start(processes, cluster)
    with tab(browser, ui.url) as page:
        page.goto(ui.url + "/sessions?window=5m")
        names = page.locator("td[data-label=Session]")
        expect(names).to_have_text(["old and high", "real", "many", "few", "cleared", "healthy"])
        page.get_by_role("link", name="All time").click()
        expect(names).to_have_count(7)
        page.go_back()
        expect(names).to_have_count(6)


@pytest.mark.slow
def test_it_waits_for_topics_and_outlives_the_broker(processes, tmp_path):
    with EmbeddedBroker(tmp_path / "broker", 0) as broker:
        cluster = Cluster(broker=broker.address)
        ui = start(processes, cluster)
        assert "No worker has run here yet" in get(ui.url + "/data/status")[1]
        assert get(f"{ui.url}/agent?name={'%F0%9F%99%82' * 1024}")[0] == 200
        ensure_topics(cluster, WorkerSettings(partitions=1))
        until(lambda: "The monitor is down." in get(ui.url + "/data/status")[1])
    until(lambda: f"The broker at {cluster.broker} does not answer" in get(ui.url + "/data/status")[1])
    ui.terminate()
    assert ui.wait(10) == 0
    assert ui.output == f"live page at {ui.url}/\n"


@pytest.mark.slow
def test_it_ends_with_its_parent(cluster):
    command = [*DIVMON, "ui", "--broker", cluster.broker, "--prefix", cluster.prefix, "--ui-port", "0"]
    with subprocess.Popen([*command, "--until-stdin-closes"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ui:
        assert ui.stdout.readline().startswith(b"live page at")
        ui.stdin.close()
        assert ui.wait(10) == 0


@pytest.mark.slow
def test_what_stops_it_from_starting_gets_one_plain_message(processes):
    nowhere = ["--broker", f"127.0.0.1:{free_port()}"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        attempts = {
            "choose another --ui-port": ["--ui-port", taken.getsockname()[1]],
            "set --http-token": ["--http-host", "0.0.0.0"],
            "--trace-url must": ["--trace-url", "jaeger"],
            "--broker": ["--ui-port", 0],
        }
        for remedy, ui in {text: processes.divmon("ui", *nowhere, *more) for text, more in attempts.items()}.items():
            assert ui.wait(60) == 2
            assert re.fullmatch(f"divmon: .*{remedy}.*\n", ui.output)
