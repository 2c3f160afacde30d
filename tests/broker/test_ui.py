"""`divmon ui`, on a broker and in Chromium."""

import re
import socket
import subprocess
import time
from contextlib import closing, contextmanager

import msgspec
import pytest
from kafka import KafkaProducer
from playwright.sync_api import expect

from monitor.config.cluster import Cluster
from monitor.config.settings import WorkerSettings
from monitor.kafka.auth.options import client_options
from monitor.kafka.embedded.broker import EmbeddedBroker
from monitor.kafka.topics import ensure_topics
from monitor.web.server import feed as feeding
from monitor.web.server import history
from monitor.web.server import lookup as search
from monitor.web.server.app import LivePages
from monitor.web.server.feed import Feed
from monitor.web.views import sessions
from tests.processes import DIVMON, free_port, get, until
from tests.web.pages import MARKUP, chromium, drift, flag, look_up, signature, tab, tally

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

        def publish(role, values, ago=0):
            for value in values:
                session = value.get("session_id") if isinstance(value, dict) else getattr(value, "session_id", None)
                data = value.encode() if hasattr(value, "encode") else msgspec.json.encode(value)
                stamp = int((time.time() - ago) * 1000)
                producer.send(cluster.topic(role), data, session and session.encode(), timestamp_ms=stamp)
            producer.flush()

        yield publish


def start(processes, cluster, *options):
    ui = processes.divmon("ui", "--broker", cluster.broker, "--prefix", cluster.prefix, "--ui-port", 0, *options)
    ui.url = until(lambda: ui.poll() is not None or re.findall(r"live page at (\S+)/", ui.output))[0]
    return ui


@contextmanager
def pages_of(cluster):
    with Feed(cluster) as feed:
        until(lambda: not feed.history.filling)
        pages = LivePages(feed)
        yield lambda path, **query: pages.render(path, query)[1]


def test_it_follows_a_worker_and_three_clicks_reach_a_session_with_markup_as_text(browser, processes, cluster, publish):
    processes.worker(cluster, wait=False)
    ui = start(processes, cluster)
    with tab(browser, ui.url) as page:
        assert "default-src 'none'" in page.goto(ui.url).headers["content-security-policy"]
        expect(page.locator("#nothing")).to_contain_text("No outcome has arrived yet")
        events = [{"session_id": SESSION, "agent": AGENT, "step": step, "action": "read"} for step in range(4)]
        publish("predictions", events)
        publish("actions", [{**events[0], "action": TOOL, "args": {"iban": "DE89-3704"}}, *events[1:]])
        expect(page.locator("#tiles")).to_contain_text("1 of 4 actions")
        expect(page.locator("#status")).to_contain_text("The monitor is up")

        page.get_by_role("link", name="5 minutes").click()
        page.locator("#agents tbody a").first.click()
        expect(page.locator("h1")).to_have_text(f"Agent {AGENT} in the last 5 minutes")
        page.locator("#tools tbody a").first.click()
        expect(page.locator("h1")).to_contain_text(f"Divergences on {TOOL}")
        page.locator("#sessions tbody a").first.click()
        expect(page.locator("h1")).to_have_text(f"Session {SESSION}")
        expect(page.locator("#signatures tbody td")).to_contain_text(["step 0", "read", TOOL, "different action"])
        assert "DE89" not in page.content()

        look_up(page, MARKUP)
        expect(page.locator("#similar a")).to_have_text([AGENT, SESSION])
        assert page.evaluate("window.ran") is None


def test_a_refresh_keeps_the_readers_place_and_says_when_the_server_has_gone(browser, processes, cluster, publish):
    publish("tallies", [tally(90, 10, tool=f"tool-{number}") for number in range(15)])
    ui = start(processes, cluster, "--http-token", "sesame")
    assert (get(ui.url + "/agent?name=steward")[0], get(ui.url + "/healthz")[0]) == (401, 200)
    login = {"username": "anyone", "password": "sesame"}
    with tab(browser, ui.url, http_credentials=login, viewport={"width": 1200, "height": 400}) as page:
        page.goto(ui.url + "/agent?name=steward")
        page.get_by_text("The next 5 tools").click()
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

        page.locator("#tiles").select_text()
        expect(page.locator("#held")).to_contain_text("while text is selected")

        ui.terminate()
        assert ui.wait(10) == 0
        expect(page.locator("#offline")).to_be_in_viewport()
    assert ui.output == f"live page at {ui.url}/\n"


@pytest.mark.parametrize(("module", "limit"), [(sessions, "MOST_SESSIONS"), (feeding, "MOST_RECORDS")])
def test_a_session_that_is_not_in_memory_is_found_on_the_topics(cluster, publish, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 20)
    monkeypatch.setattr(search, "FRESH_SECONDS", 0)
    publish("signatures", [signature("é 1", step) for step in range(3)] + [signature(f"s{n}") for n in range(200)])
    publish("flags", [flag("é 1", "low"), *(flag(f"s{number}", "low") for number in range(200))])
    with pages_of(cluster) as render:
        assert "id=%C3%A9" not in render("sessions")
        assert "by its id finds it on the topics" in render("")
        until(lambda: "3 divergences" in (page := render("session", id="é 1")) and 'id="searching"' not in page)
        assert "This is what a gate reads" in render("session", id="é 1")
        until(lambda: "No session" in render("session", id="never"))
        publish("signatures", [signature("é 1", 3)])
        until(lambda: "4 divergences" in render("session", id=" é 1 "))


def test_earlier_tallies_are_counted_once_each_in_its_windows(cluster, publish):
    for count, ago in [(10_000, 3 * 86_400), (1000, 10 * 3600), (100, 2 * 3600), (10, 1800), (1, 0)]:
        publish("tallies", [tally(count)] * 3, ago)
    with pages_of(cluster) as render:
        for window, count in [("5m", 3), ("1h", 33), ("24h", 3333), ("all", 33_333), ("", 33)]:
            assert f"0 of {count:,} actions" in render("", window=window)
        assert "Figures start" not in render("", window="all")


def test_it_says_where_its_figures_start_and_what_it_cannot_read(cluster, publish, monkeypatch):
    monkeypatch.setattr(history, "MOST_OFFSETS", 10)
    publish("tallies", [tally(1)] * 50, ago=2 * 86_400)
    publish("tallies", [tally(7), "not a tally"])
    publish("signatures", ["{", signature("s")])
    with pages_of(cluster) as render:
        page = render("", window="all")
        assert all(text in page for text in ["0 of 7 actions", "Figures start at", "session?id=s"])
        assert all(f"1 record on {cluster.topic(role)}" in page for role in ("tallies", "signatures"))
        assert "Figures start at" not in render("", window="24h")


def test_it_waits_for_topics_and_outlives_the_broker(processes, tmp_path):
    with EmbeddedBroker(tmp_path / "broker", 0) as broker:
        cluster = Cluster(broker=broker.address)
        ui = start(processes, cluster)
        assert "No worker has run here yet" in get(ui.url)[1]
        assert get(f"{ui.url}/agent?name={'%F0%9F%99%82' * 1024}")[0] == 404
        ensure_topics(cluster, WorkerSettings(partitions=1))
        until(lambda: "The monitor is down." in get(ui.url)[1])
    until(lambda: f"The broker at {cluster.broker} does not answer" in get(ui.url)[1])
    ui.terminate()
    assert ui.wait(10) == 0
    assert ui.output == f"live page at {ui.url}/\n"


def test_it_ends_with_its_parent(cluster):
    command = [*DIVMON, "ui", "--broker", cluster.broker, "--prefix", cluster.prefix, "--ui-port", "0"]
    with subprocess.Popen([*command, "--until-stdin-closes"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ui:
        assert ui.stdout.readline().startswith(b"live page at")
        ui.stdin.close()
        assert ui.wait(10) == 0


def test_what_stops_it_from_starting_gets_one_plain_message(processes):
    nowhere = ["--broker", f"127.0.0.1:{free_port()}"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        attempts = {
            "choose another --ui-port": ["--ui-port", taken.getsockname()[1]],
            "set --http-token": ["--http-host", "0.0.0.0"],
            "--broker": ["--ui-port", 0],
        }
        for remedy, ui in {text: processes.divmon("ui", *nowhere, *more) for text, more in attempts.items()}.items():
            assert ui.wait(60) == 2
            assert re.fullmatch(f"divmon: .*{remedy}.*\n", ui.output)
