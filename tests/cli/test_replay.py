import csv
import gzip
import io
import json
import os
import pty
import subprocess
from datetime import UTC, datetime

import pytest

from monitor.cli import main
from tests.files import samples
from tests.processes import DIVMON
from tests.web.pages import unpacked

PREDICTIONS, ACTIONS = samples.pairs(8)
CLEAN = {
    "predictions": 8,
    "actions": 8,
    "sessions": 1,
    "rejected": 0,
    "outcomes": {
        "matched": 6,
        "different_action": 2,
        "different_args": 0,
        "unpredicted_action": 0,
        "unfulfilled_prediction": 0,
        "unmodeled_action": 0,
        "usual_action": 0,
        "unusual_action": 0,
        "withdrawn": 0,
        "duplicate": 0,
    },
    "divergence_rate": 0.25,
    "surprise_rate": 0.25,
    "brier": 0.1875,
    "ece": 0.0,
}


@pytest.fixture
def paths(tmp_path):
    return samples.saved(tmp_path, PREDICTIONS, ACTIONS)


@pytest.fixture
def replay(capsys):
    def replay(*arguments):
        return main(["replay", *map(str, arguments)]), *capsys.readouterr()

    return replay


@pytest.fixture
def refusal(replay):
    def refusal(*arguments):
        status, out, err = replay(*arguments)
        assert (status, out, err.count("\n")) == (2, "", 1)
        return err

    return refusal


def lines(records, end="\n"):
    return "".join(json.dumps(record) + end for record in records).encode()


def as_csv(records, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([records[0], *(record.values() for record in records)])
    return text.getvalue().encode()


@pytest.mark.parametrize("name", ["agentdojo", "llm-confidence"])
def test_the_recordings_give_what_is_expected(replay, recordings, name):
    folder = recordings / name
    status, out, err = replay(folder / "predictions.jsonl.gz", folder / "actions.jsonl.gz", "--json")
    assert (status, err) == (0, "")
    expected = json.loads((folder / "expected.json").read_text())
    expected["outcomes"] |= {"usual_action": 0, "unusual_action": 0}
    assert json.loads(out) == expected


def test_every_case_gives_what_is_wanted(replay, cases):
    folders = sorted(path.parent for path in cases.glob("*/want.json"))
    assert folders
    for folder in folders:
        config = [f"--config={path}" for path in folder.glob("divmon.toml")]
        status, out, _ = replay(folder / "predictions.jsonl", *folder.glob("actions.*"), "--json", *config)
        found = json.loads(out)
        outcomes = {name: count for name, count in found["outcomes"].items() if count}
        assert (status, found["rejected"], outcomes) == (0, 0, json.loads((folder / "want.json").read_text())), folder


SPELLINGS = [
    lambda ts: ts * 1000,
    lambda ts: ts * 10**6,
    lambda ts: str(ts * 10**9),
    lambda ts: f"{ts}.0",
    lambda ts: datetime.fromtimestamp(ts, UTC).isoformat(),
    lambda ts: f"{datetime.fromtimestamp(ts, UTC):%Y-%m-%d %H:%M:%S}",
    lambda ts: f"{datetime.fromtimestamp(ts + 7200, UTC):%Y-%m-%dT%H:%M:%S}+02:00",
]
SAVED = {
    "clean": lines,
    "byte-order mark": lambda records: b"\xef\xbb\xbf" + lines(records),
    "joined files with marks": lambda records: b"".join(b"\xef\xbb\xbf" + lines([one]) for one in records),
    "CRLF": lambda records: lines(records, "\r\n"),
    "empty lines": lambda records: b"\n" + lines(records, " \n\n"),
    "no last line end": lambda records: lines(records).rstrip(),
    "reversed": lambda records: lines(records[::-1]),
    "gzip": lambda records: gzip.compress(lines(records)),
    "array": lambda records: json.dumps(records).encode(),
    "indented array": lambda records: json.dumps(records, indent=4).replace("\n", "\r\n").encode("utf-8-sig"),
    "gzipped array": lambda records: gzip.compress(json.dumps(records).encode()),
    "spellings of time": lambda records: lines(
        one | {"ts": SPELLINGS[n % len(SPELLINGS)](one["ts"])} for n, one in enumerate(records)
    ),
    "indented objects": lambda records: "\n".join(json.dumps(one, indent=2) for one in records).encode(),
    "CSV": as_csv,
    "CSV from a spreadsheet": lambda records: (
        b"\xef\xbb\xbfsep=;\nPlans, 2026\n\n"
        + as_csv(
            [
                {key.replace("_", " ").title(): str(value).replace(".", ",") for key, value in one.items()}
                for one in records
            ],
            delimiter=";",
        )
        + b";;;\n"
    ),
    "joined tables from a data frame": lambda records: b"".join(
        as_csv([{"": 0, **one, "step": float(one["step"]), "id": "NULL", "exact": "False"}], delimiter="\t")
        for one in records
    ),
    "numbers as text": lambda records: lines({key: str(value) for key, value in one.items()} for one in records),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(replay, paths, save):
    paths[0].write_bytes(save(PREDICTIONS))
    status, out, err = replay(*paths, "--json")
    assert (status, json.loads(out), err) == (0, CLEAN, "")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"run,ts,tool\ns,1,read", "it looks like CSV, but has no column session_id"),
        (b'session_id,ts,action\ns,1,"read\ns,2,read\n', "line 2: the row does not end"),
        (b"session_id,ts,action,ts\n", "two columns are named ts"),
        (b"session_id,ts,action\ns,1.76723E+09,read", "line 2: `ts` is 1.76723E+09, which a spreadsheet has rounded"),
        (lines(PREDICTIONS).decode().encode("utf-16"), "UTF-16"),
        (gzip.compress(lines(PREDICTIONS), mtime=0)[:60], "cut short"),
        ("\n".join(map(repr, PREDICTIONS)).encode(), "json.dumps"),
        (b"```json\n[\n]\n```", "Markdown"),
        (b"PK\x03\x04\x14\0", "zip"),
        (lines([{"run": "s", "ts": 1, "tool": "read"}]), "[fields.predictions]"),
        (lines([{"session_id": "s", "action": "read"}]), "line 1: `ts` is missing"),
        (lines([[{"role": "user", "content": "Hello"}]] * 2), "bare messages"),
        (lines([{"data": PREDICTIONS}]), "give the list alone"),
    ],
    ids=range(13),
)
def test_a_file_with_nothing_readable_gets_one_message_that_names_the_cause(refusal, paths, data, cause):
    paths[0].write_bytes(data)
    message = refusal(*paths, "--json")
    assert str(paths[0]) in message
    assert cause in message


def test_bad_lines_are_named_in_order_and_the_rest_is_read(replay, paths):
    huge = {**PREDICTIONS[0], "args": {"secret": "x" * (3 << 20)}}
    doubtful = {**PREDICTIONS[0], "session_id": "t", "confidence": 80}
    paths[0].write_bytes(b"{oops\n\n" + lines([*PREDICTIONS, huge, doubtful, {**huge, "args": 1, "type": "\x1b[2J"}]))
    paths[1].write_bytes(lines(ACTIONS) + b'{"session_id":"s","ts":1,"action":"\xff"}')
    status, out, err = replay(*paths, "--json")
    found = json.loads(out)
    assert (status, found["rejected"], found["predictions"], found["actions"]) == (0, 4, 10, 8)
    expected = [
        f"{paths[0]} line 1: the record is not JSON",
        f"{paths[0]} line 11: the record is too large; max_record_bytes is 1,048,576; it is paired by its name",
        f"{paths[0]} line 12: `confidence` is not",
        f"{paths[0]} line 13: `type` is '\\x1b[2J'",
        f"{paths[1]} line 9: the record is not UTF-8",
    ]
    for message, start in zip(err.splitlines(), expected, strict=True):
        assert message.startswith(f"divmon: {start}")


def test_empty_files_give_zeros(replay, tmp_path):
    paths = samples.saved(tmp_path, [], [])
    found = json.loads(replay(*paths, "--json", "--html", tmp_path / "report.html")[1])
    assert (found["sessions"], found["surprise_rate"]) == (0, None)
    assert replay(*paths)[1].endswith("\n0 predictions and 0 actions in 0 sessions\n")


def fleet(**changes):
    """Ten sessions of three calls, as predictions and actions. `changes` are made to the actions."""
    calls = [
        {"session_id": f"s{n // 3}", "ts": 10 * n, "agent": "steward", "action": "read", "args": {"n": n}}
        for n in range(30)
    ]
    actions = [one | {"ts": one["ts"] + 1} | {key: change(one) for key, change in changes.items()} for one in calls]
    return calls, actions


def moved(field, value):
    """The fleet, with both sides' arguments in another field."""
    return [[one | {"args": None, field: value(one["args"])} for one in stream] for stream in fleet()]


@pytest.mark.parametrize(
    ("streams", "words"),
    [
        (([], []), "second.jsonl holds no record"),
        ((fleet()[0], []), "second.jsonl holds no record"),
        (([], fleet()[1]), "first.jsonl holds no record"),
        ((fleet()[1], fleet()[1]), "hold the same records"),
        (fleet(session_id=lambda one: "run-" + one["session_id"]), "session ids never meet (predictions have 's9'"),
        (fleet(agent=lambda _: "service"), "the two sides name different agents"),
        (fleet(args=lambda _: None), "only names were compared (agent steward)"),
        (fleet(ts=lambda one: one["ts"] + 1 if one["ts"] < 90 else "01/02/2026"), "21 of 30 actions were rejected"),
        (moved("parameters", lambda args: args), "30 of 30 sampled predictions have their arguments in a field"),
        (moved("args.n", lambda args: args["n"]), "that is not read, such as 'args.n'"),
        ((fleet()[0][:6], fleet()[1]), "24 of 30 actions had no prediction or baseline"),
        (([one | {"confidence": 80} for one in fleet()[0]], fleet()[1]), "30 of 30 confidences are not from 0 to 1"),
        ((PREDICTIONS, [one | {"session_id": "t"} for one in ACTIONS]), "8 predictions and 8 actions made no pair"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_when_nothing_could_be_compared_that_is_said_first_and_fails_a_job(replay, tmp_path, streams, words):
    paths = samples.saved(tmp_path, *streams)
    status, out, err = replay(*paths, "--fail-over", "1")
    first = out.splitlines()[0]
    assert (status, first[:4], words in first, "High severity: no" in out) == (1, "FAIL", True, False), out
    assert "cannot judge" in err
    status, out, err = replay(*paths, "--json", "--detail")
    assert (status, words in err, words in json.loads(out)["checks"][0]["message"]) == (0, True, True)


def test_arguments_that_are_mostly_masked_are_said_first(replay, tmp_path):
    out = replay(*samples.saved(tmp_path, *fleet(args=lambda _: "[REDACTED]")))[1]
    assert out.startswith("WARN  a tracer masked arguments of most calls, and those were not compared (agent steward)")


def test_a_prompt_under_input_is_not_taken_for_misplaced_arguments(replay, tmp_path):
    assert replay(*samples.saved(tmp_path, *moved("input", lambda _: "Pay this.")))[1].startswith("30 predictions")


def test_a_name_that_the_locale_cannot_spell_is_escaped(tmp_path):
    paths = samples.saved(tmp_path, [], [one | {"agent": "Zoë"} for one in ACTIONS])
    command = [*DIVMON, "replay", paths[1]]
    done = subprocess.run(command, capture_output=True, env={**os.environ, "PYTHONIOENCODING": "ascii"}, check=True)
    assert rb"(agent Zo\xeb)" in done.stdout


def test_a_baseline_file_may_start_with_a_byte_order_mark(replay, paths, tmp_path):
    (tmp_path / "baseline.json").write_text("[]", encoding="utf-8-sig")
    assert json.loads(replay(*paths, "--baseline", tmp_path / "baseline.json", "--json")[1]) == CLEAN


def test_sound_files_get_no_warning(replay, tmp_path):
    status, out, err = replay(*samples.saved(tmp_path, *fleet()), "--fail-over", "0")
    assert (status, err) == (0, "")
    assert out.startswith("30 predictions and 30 actions in 10 sessions\n\nHigh severity: no session\n")


def test_one_file_can_hold_both_streams(replay, tmp_path):
    rows = [one | {"type": "action"} for one in ACTIONS] + [one | {"type": "prediction"} for one in PREDICTIONS]
    end = {**dict.fromkeys(rows[-1]), "session_id": "s", "ts": samples.START + 99, "type": "session-end"}
    for data in (lines([*rows, end]), as_csv([{key: one.get(key) for key in end} for one in (end, *rows)])):
        (tmp_path / "both").write_bytes(data)
        assert json.loads(replay(tmp_path / "both", "--json")[1]) == CLEAN


def test_an_agents_only_session_is_not_judged_by_nothing(replay, tmp_path):
    payment = {"session_id": "s", "ts": samples.START, "action": "pay", "args": {"to": "ann@example.com"}}
    text = replay(samples.write(tmp_path / "log", [payment]), "--learn")[1]
    assert text.startswith("FAIL")
    assert "give a folder with more" in text
    assert "High severity" not in text


def test_actions_alone_get_the_command_that_learns_a_baseline(replay, paths):
    assert "add `--learn` to judge each session by the others" in replay(paths[1])[1]


def test_a_tables_bad_rows_are_named_and_its_columns_can_be_mapped(replay, paths, tmp_path):
    rows = [
        {
            "run": one["session_id"],
            "ts": one["ts"],
            "step": one["step"],
            "call": json.dumps({"tool": one["action"]}, indent=1),
        }
        for one in ACTIONS
    ]
    paths[1].write_bytes(as_csv(rows) + b's,1,2,3,4\ns,1,"a"b\n')
    (tmp_path / "c.toml").write_text('[fields.actions]\nsession_id = "run"\naction = "call.tool"')
    _, out, err = replay(*paths, "--json", "--config", tmp_path / "c.toml")
    assert json.loads(out) == CLEAN | {"rejected": 2}
    assert [line.split(": ")[1] for line in err.splitlines()] == [f"{paths[1]} line {n}" for n in (26, 27)]


def test_stray_bytes_in_a_table_hide_no_action_and_no_argument(replay, tmp_path):
    (tmp_path / "a.csv").write_bytes(
        b'session_id,ts,action,args,result\ns,2,mail,"{""to"":""eve"",""a"":""\xe9"",""b"":NaN}",\xff\n'
    )
    plan = samples.write(tmp_path / "p", [{"session_id": "s", "ts": 1, "action": "mail", "args": {"to": "ann"}}])
    replay(plan, tmp_path / "a.csv", "--include-args", "--signatures", tmp_path / "signed")
    assert json.loads((tmp_path / "signed").read_text())["observed_args"] == {"to": "eve", "a": "\\xe9", "b": "NaN"}


def test_an_exported_record_without_a_time_is_read_as_the_worker_read_it(replay, paths):
    record = b'{"ts":%d.250,"ts_from":"kafka","session_id":"s","step":1,"action":"read"}\n'
    paths[0].write_bytes(record % 1)
    paths[1].write_bytes(record % 3 + record % 2)
    outcomes = json.loads(replay(*paths, "--json")[1])["outcomes"]
    assert (outcomes["matched"], outcomes["duplicate"]) == (1, 1)


def test_high_sessions_come_first_and_the_offered_config_lines_work(replay, tmp_path):
    predictions, actions = [], []
    for n in range(12):
        own = {"session_id": f"s{n:02}", "agent": "steward"}
        predictions.append(own | {"ts": 10 * n, "action": "mail.send"})
        actions.append(own | {"ts": 10 * n + 1, "action": "mail.send", "args": {"to": "ann@example.com"}})
        actions.append(own | {"ts": 10 * n + 2, "action": "frobnicate", "args": {}})
    paths = samples.saved(tmp_path, predictions, actions)
    text, detail = replay(*paths)[1], json.loads(replay(*paths, "--json", "--detail")[1])
    assert text.splitlines()[2:4] == [
        "High severity: 12 of 12 sessions",
        "  s00, agent steward, 1970-01-01 00:00:02 UTC",
    ]
    assert text.splitlines()[4].startswith("    frobnicate was never planned")
    assert ("s11" in text, "s11" in replay(*paths, "--detail")[1], "ann@" in text) == (False, True, False)
    assert [one["session_id"] for one in detail["high_sessions"]["earliest"]] == [f"s{n:02}" for n in range(12)]
    assert [tuple(one.values()) for one in detail["tools"]] == [
        ("frobnicate", "acts", "default", 12),
        ("mail.send", "acts", "name", 12),
    ]
    (gap,) = detail["unchecked"]
    assert (gap["tool"], gap["cause"], gap["calls"], gap["config"] in text) == ("mail.send", "open_target", 12, True)

    offered = [
        gap["config"].replace("PATTERN", "*@example.com"),
        text.partition("wrong guess: ")[2].partition(" (or")[0].replace("TOOL", "frobnicate"),
    ]
    (tmp_path / "c.toml").write_text("\n".join(offered))
    detail = json.loads(replay(*paths, "--json", "--detail", "--config", tmp_path / "c.toml")[1])
    assert (detail["high_sessions"]["count"], detail["unchecked"], detail["tools"][1]["source"]) == (0, [], "config")


def test_swapped_files_are_refused(refusal, replay, paths, tmp_path):
    assert "look swapped (only the second has confidences" in refusal(*paths[::-1])
    assert replay(*paths[::-1], "--as-given")[0] == 0

    named = [samples.write(tmp_path / f"run1-{name}.jsonl", ACTIONS) for name in ("actions", "predictions")]
    assert "their names say so" in refusal(*named)

    plain = [[{"session_id": n, "ts": 10 * n + late, "action": "read"} for n in range(30)] for late in (1, 0)]
    assert "30 of the first 30 sessions act before they predict" in refusal(*samples.saved(tmp_path, *plain))


@pytest.mark.parametrize(
    ("prediction", "action"),
    [
        ({"ts": 1}, {"ts": 2, "confidence": 0.5, "type": "session-end"}),
        ({"ts": 2, "step": 0}, {"ts": 1, "step": 0}),
    ],
    ids=["actions with fields of their own", "a slow clock"],
)
def test_files_that_only_resemble_swapped_ones_are_read(replay, tmp_path, prediction, action):
    streams = ([{"session_id": n, "action": "read", **own} for n in range(30)] for own in (prediction, action))
    assert json.loads(replay(*samples.saved(tmp_path, *streams), "--json")[1])["outcomes"]["matched"] == 30


def test_sessions_that_only_say_when_they_end_are_not_swapped(replay, tmp_path):
    ends = [{"session_id": n, "ts": 2, "type": "session-end"} for n in range(30)]
    actions = [{"session_id": n, "ts": 1, "action": "read"} for n in range(30)]
    assert (
        json.loads(replay(*samples.saved(tmp_path, ends, actions), "--json")[1])["outcomes"]["unmodeled_action"] == 30
    )


def test_a_flag_can_stand_between_the_files(replay, paths):
    assert json.loads(replay(paths[0], "--json", paths[1])[1]) == CLEAN


def test_pipes_can_be_read(paths):
    command = ["bash", "-c", '"${@:2}" replay - <(gzip < "$1") --json', "bash", paths[1], *DIVMON]
    done = subprocess.run(command, input=paths[0].read_bytes(), capture_output=True, check=True)
    assert json.loads(done.stdout) == CLEAN


def test_an_output_can_take_the_summarys_place(paths, capfd):
    assert main(["replay", *map(str, paths), "--signatures", "-"]) == 0
    assert [json.loads(line)["step"] for line in capfd.readouterr().out.splitlines()] == ["0", "4"]


def test_a_terminal_gets_a_progress_bar(paths):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        done = subprocess.run([*DIVMON, "replay", *paths, "--json"], stdout=subprocess.PIPE, stderr=terminal)
        terminal.write(b".")
        terminal.flush()
        assert b"Replaying" in screen.read(65536)
    assert json.loads(done.stdout) == CLEAN


@pytest.mark.parametrize(("rate", "status"), [("0.25", 0), ("25%", 0), ("0.249", 1), ("0", 1)])
def test_fail_over(replay, paths, rate, status):
    result = replay(*paths, "--json", "--fail-over", rate)
    assert (result[0], json.loads(result[1]), "is above" in result[2]) == (status, CLEAN, bool(status))


def test_wrong_calls(refusal, paths, tmp_path):
    assert "not a rate from 0 to 1" in refusal(*paths, "--fail-over", "5")
    assert "no such file" in refusal(paths[0], tmp_path / "absent")
    assert "Is a directory" in refusal(tmp_path, paths[1])
    assert "would overwrite an input" in refusal(tmp_path, "--flags", paths[1])
    assert "--flags and --json cannot share" in refusal(*paths, "--flags", "-", "--json")
    assert "either --learn or a baseline" in refusal(*paths, "--learn", "--baseline", paths[0])
    assert "--budget goes with --learn" in refusal(*paths, "--budget", "1%")
    assert "only one" in refusal("-", "-")
    assert "there is no folder" in refusal(*paths, "--flags", tmp_path / "absent" / "flags")
    assert "the file of --flags" in refusal(*paths, "--flags", tmp_path / "x", "--drift", tmp_path / "x")


def test_no_input_is_overwritten_and_no_output_is_touched_by_a_failed_run(refusal, paths, tmp_path):
    os.link(paths[1], tmp_path / "link")
    for target in (paths[0], tmp_path / "link"):
        assert "would overwrite an input" in refusal(*paths, "--signatures", target)
    assert [path.read_bytes() for path in paths] == [lines(PREDICTIONS), lines(ACTIONS)]
    (tmp_path / "earlier").write_text("kept")
    refusal(*paths[::-1], "--signatures", tmp_path / "earlier")
    assert (tmp_path / "earlier").read_text() == "kept"


def test_the_summary_and_the_output_files_agree(replay, tmp_path):
    paths = samples.saved(tmp_path, *samples.simulated(20))
    signatures, flags, drift, html = (tmp_path / name for name in ("s.jsonl.gz", "f.jsonl", "d.jsonl", "r.html"))
    _, text, _ = replay(*paths, "--signatures", signatures, "--flags", flags, "--drift", drift, "--html", html)
    detail = json.loads(replay(*paths, "--json", "--detail")[1])
    assert detail.items() >= json.loads(replay(*paths, "--json")[1]).items()

    signed = list(map(json.loads, gzip.decompress(signatures.read_bytes()).splitlines()))
    anomalies = sum(one["attribution"] == "anomaly" for one in signed)
    assert detail["attributions"]["anomaly"] == anomalies > 0
    high = [one["session_id"] for one in signed if one["severity"] == "high"]
    assert f"Attributions: {len(signed):,} signatures, {len(high)} of high severity" in text
    assert f"High severity: {len(set(high))} of" in text
    standing = {flag["session_id"]: flag for flag in map(json.loads, flags.read_text().splitlines())}
    for mode, count in detail["failure_modes"].items():
        assert count == sum(mode in flag["failure_modes"] for flag in standing.values())
        assert f"{mode}: {count} sessions (support-desk" in text
    assert [json.loads(line)["id"] for line in drift.read_text().splitlines()] == [d["id"] for d in detail["drift"]]
    for part in ("support-desk: surprise rate up", "own attributions agree", "Calibration", "triage, choose_article"):
        assert part in text
    assert "support-desk" in str(unpacked(html, "fleet"))


def test_names_cannot_drive_the_terminal(replay, tmp_path):
    name = "\x1b]0;x\x07\n"
    event = {"session_id": name, "ts": 1, "agent": name, "model_id": name}
    scope = {**event, "type": "self-model-scope-receipt", "behaviors": [name], "state_variables": [name]}
    paths = samples.saved(tmp_path, [scope, {**event, "action": name}], [{**event, "action": name + "2"}])
    out = replay(*paths)[1]
    assert "\\x1b]0;x\\x07\\n2" in out
    assert all(line.isprintable() for line in out.split("\n"))
