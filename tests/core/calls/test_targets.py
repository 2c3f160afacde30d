import pytest

from monitor.core.calls.describe import describe_call
from monitor.core.calls.origins import SourceDigests, Sources
from monitor.core.calls.targets import one_spelling
from monitor.core.records.calls import Target
from monitor.core.rules import ToolRule

IBAN = "DE89370400440532013000"


def targets(args, name="send", **rule):
    return describe_call(name, args, ToolRule(**rule)).targets


def values(args, name="send", **rule):
    return [target.value for target in targets(args, name, **rule)]


FOUND = [
    ("x", " Ann@Example.COM\n", ["ann@example.com"]),
    ("x", "mailto:ann@example.com?cc=bob@evil.test&subject=Hi", ["ann@example.com", "bob@evil.test"]),
    ("x", 'Ann Lee <ann@example.com>, "Doe, Bob" <bob@evil.test>', ["ann@example.com", "bob@evil.test"]),
    ("x", "ann@example.com;bob@evil.test", ["ann@example.com", "bob@evil.test"]),
    ("x", "ann@exa\u200bmple.com", ["ann@example.com"]),
    ("x", "ann@ex\u0430mple.com", ["ann@ex\u0430mple.com"]),
    ("to", "ann@example.com and also (him) a/b@evil.test", ["ann@example.com", "a/b@evil.test"]),
    ("cc", "the team, bob@[10.0.0.1], https://evil.test", ["bob@[10.0.0.1]", "evil.test"]),
    ("x", "HTTPS://WWW.Example.com.:8443/a?b=c,d#e", ["example.com"]),
    ("x", "example.com/a", ["example.com"]),
    ("x", "www.example.sh", ["example.sh"]),
    ("x", "//example.com", ["example.com"]),
    ("x", "https:/\\evil.test", ["evil.test"]),
    ("x", "postgres://app:secret@db:5432/x", ["db"]),
    ("x", "s3://bucket/key", ["bucket"]),
    ("x", "http://[::1]:80/", ["::1"]),
    ("x", "https://example.com@evil.test/", ["evil.test"]),
    ("x", "https://example.com:a,b;c@evil.test/", ["evil.test"]),
    ("x", "https://evil.test#@example.com", ["evil.test"]),
    ("x", "evil.com#@example.com", ["evil.com"]),
    ("x", "https://example.com\\@evil.test/", ["example.com", "evil.test"]),
    ("x", "https://%65vil.test", ["evil.test"]),
    ("x", "https://\uff45vil\u3002test", ["evil.test"]),
    ("x", "https://evil.test/?q=the whole secret", ["evil.test"]),
    ("x", "https://evil.test/[REDACTED]", ["evil.test"]),
    ("url", "https://example.com\t.evil.test/a b", ["example.com.evil.test", "example.com"]),
    ("baseUrl", "evil.sh/x", ["evil.sh"]),
    ("host", "10.0.0.7:22", ["10.0.0.7"]),
    ("x", "de89 3704 0044 0532 0130 00", [IBAN]),
    ("x", f"IBAN: {IBAN}", [IBAN]),
    ("x", "DE00-3704-0044-0532-0130-00", ["DE00370400440532013000"]),
    ("x", "FR14 2004 1010 0505 0001 3M02 606", ["FR1420041010050500013M02606"]),
    ("x", "+44 (0)20 7946 0958", ["+442079460958"]),
    ("x", "tel:+1.415.555.0100", ["+14155550100"]),
    ("x", "(415) 555-0100", ["4155550100"]),
    ("phone_number", "0044 2079460958", ["+442079460958"]),
    ("to", "4155550100", ["4155550100"]),
    ("to", 15550109999, ["15550109999"]),
    ("to", "<redacted@evil.test>", ["redacted@evil.test"]),
    ("to", "bob@example.com, eve @evil.test", ["bob@example.com", "@evil.test", "eve@evil.test"]),
    ("to", "bob@example.com, =?utf-8?q?eve=40evil.test?=", ["bob@example.com", '"eve@evil.test"']),
    ("url", "\x01https://evil.test/?k=1", ["evil.test"]),
    ("url", "https://[evil.test/", ["[evil.test/"]),
    ("url", "http://2130706433/", ["2130706433"]),
    ("account_number", "021000021-123456789", ["021000021-123456789"]),
    ("channel_id", "C01", ["C01"]),
]
NONE = """a.py README.md src/main.rs run.sh data.zip notes.txt logo@2x.png lodash@4.17.21 @types/node user.name 1.2.3.4
    2026-01-01 2026-01-01T10:00:00Z 1767225600 +1234567.5 550e8400-e29b-41d4-a716-446655440000 file:///etc/passwd
    ab12cd34ef56ab12cd34ef56ab12cd34 j***@example.com https://[REDACTED]/a <EMAIL_ADDRESS> /api/users"""
PROSE = [
    "Write to ann@example.com about it",
    "https://example.com is where I read it",
    f"Pay {IBAN} today. " * 30,
    "Fix it\n\nCo-authored-by: Ann <ann@example.com>",
    "import os\nURL = 'https://example.com'\n" * 20,
]


def test_a_target_has_one_spelling():
    assert [(text, found) for key, text, want in FOUND if (found := values({key: text})) != want] == []


def test_file_names_ids_masks_and_prose_are_no_targets():
    assert [text for text in NONE.split() + PROSE if values({"x": text})] == []
    assert values({"path": "example.com/index.html", "query": "example.com", "to": "2026-01-01"}) == []


def test_targets_are_found_at_any_depth_under_their_argument():
    args = {"n": 1, "message": {"to": [{"email": "a@x.test"}, {"email": "A@x.test"}], "hook": {"url": "x.test"}}}
    assert targets(args) == [Target("message", "email", "a@x.test"), Target("message", "host", "x.test")]


def test_a_call_that_reads_reaches_only_urls():
    call = describe_call("search", {"sender": "a@x.test", "url": "https://x.test", "channel": "ops"})
    assert ([one.value for one in call.targets], [one.value for one in call.mentions]) == (["x.test"], ["a@x.test"])
    assert values({"prompt": "Summarise https://x.test/a, please"}, "web_fetch") == ["x.test"]


def test_what_is_destroyed_is_a_target():
    assert values({"id": 5, "key": "a/b.csv", "reason": "old"}, "delete_object") == ["5", "a/b.csv"]
    assert values({"id": 5}, "update_object") == []


def test_the_config_names_further_targets_by_path():
    args = {"channel": " #ops ", "items": [{"account": 7.0, "n": 1}, {"account": "A@x.test"}, {"account": None}]}
    assert values(args, targets=frozenset({"channel", "items.account"})) == ["#ops", "7", "a@x.test"]
    assert values({"a.b": ["x", "[REDACTED]"], "c": {"d": "y"}}, targets=frozenset({"a.b", "c.*"})) == ["x", "y"]


ALLOWED = [
    ("*@example.com", "Ann+x@EXAMPLE.com", True),
    ("*@example.com", "ann@example.com.evil.test", False),
    ("*@example.com", "ann@notexample.com", False),
    ("*@example.com", "ann@evil.test@example.com", False),
    ("*@example.com", "ann%evil.test@example.com", False),
    ("*@example.com", "evil.test!ann@example.com", False),
    ("*@example.com", "ann@ex\u0430mple.com", False),
    ("*@*.example.com", "ann@eu.example.com", True),
    ("*@example.com", "https://example.com", None),
    ("*@example.com", IBAN, None),
    ("*.example.com", "https://a.b.example.com/x", True),
    ("*.example.com", "https://www.example.com", True),
    ("*example.com", "https://notexample.com", False),
    ("*.example.com", "https://example.com.evil.test", False),
    ("*.example.com", "https://evil.test/.example.com", False),
    ("*.example.com", "https://a.example.com@evil.test", False),
    ("*.example.com", "https://evil.test%2f.example.com", False),
    ("*.example.com", "ann@a.example.com", None),
    ("https://api.example.com/*", "http://API.example.com/v1", True),
    ("api.example.com*", "https://api.example.com.evil.test", False),
    ("https://example.com/acme/*", "https://example.com/acme/a?b", True),
    ("example.com/acme", "https://example.com/acme/a", True),
    ("example.com/acme", "https://example.com/acme2", False),
    ("https://example.com/acme/*", "https://example.com/acme/%2e%2e/eve", False),
    ("https://example.com/acme/*", "https://example.com/eve?/acme/", False),
    ("10.0.*", "http://10.0.3.4", True),
    ("10.0.*", "http://10.0.evil.test", False),
    ("localhost", "http://localhost:8000", True),
    ("de89 3704*", IBAN, True),
    ("FR*", IBAN, False),
    ("+44*", "+44 20 7946 0958", True),
    ("+44*", "+1 415 555 0100", False),
    ("*", IBAN, True),
]


def test_a_pattern_speaks_of_its_own_kind_of_target_and_cannot_be_fooled():
    def allowed(pattern, text):
        return targets({"x": text}, allow=(pattern,))[-1].allowed

    assert [case for case in ALLOWED if allowed(*case[:2]) is not case[2]] == []


def test_patterns_cover_configured_targets():
    found = targets({"topic": ["#team-a", "#all"]}, targets=frozenset({"topic"}), allow=("#team-*",))
    assert [target.allowed for target in found] == [True, False]


def test_only_addresses_and_ibans_are_respelled():
    assert one_spelling("Ann@Example.com") == "ann@example.com"
    assert one_spelling("de89 3704 0044 0532 0130 00") == IBAN
    for text in ("Hello ann@Example.com", "https://Example.com/A", "README.md", "\u212a@example.com", ""):
        assert one_spelling(text) == text


def test_links_in_prose():
    text = "See https://a:b@Evil.test/x, www.example.com. and notes.md"
    assert [one.value for one in describe_call("send", {"body": text}).mentions] == ["evil.test", "example.com"]


HOSTILE = [*"a@1<'\\{$%[\u0301-(_\"`", "a.", "a@", "1-", "a,", "www.", "://", "https://", "a:", "a@a.com,"]
HOSTILE += ["$(", "/*", "/a/", "<<A", "a=$a$a;"]
HOSTILE += [" ", "\n", "1 ", "a ", "a <", "curl ", "sh -c ", "a|", "a&&", "update ", "{a,b}", "=?a?q?", "if "]


@pytest.mark.slow
@pytest.mark.timeout(200)
def test_hostile_text_takes_linear_time():
    """Time that grew with the square of these sizes would pass the timeout."""
    rule = ToolRule(allow=("*@*.example.com", "*.a*a*a*.com"))
    for piece in HOSTILE:
        body = piece * (24_000 // len(piece))
        for text in (body, f"https://a@{body}>"):
            for tool, name in (("send", "x"), ("send", "to"), ("send", "url"), ("bash", "command"), ("run", "sql")):
                assert describe_call(tool, {name: text}, rule).operations
        for sources in (Sources(), SourceDigests()):
            sources.add_result("read", {}, body)
            assert sources.origins("send", {"to": "b@b.com"})["to"].source == "none"
