"""The short way to describe a plain call, against the long one."""

import json
from collections import Counter
from random import Random

from msgspec import Raw

from monitor.core.calls.describe import describe_call, plain_call
from monitor.core.records.types import Event
from monitor.core.rules import ToolRule

TOOLS = """read_file Read write_file Edit move_file copy_file delete_file list_files run_tests search_code apply_patch
    fetch get_url run_sql query_db bash send_email transfer_to_billing mcp__files__write_file mcp__github__create_file
    call_tool login think unheard_of update_order cancel_booking format_file restart_service"""
NAMES = """path file_path source destination name id order_id query pattern content limit amount phone to url channel
    repo owner date command other iban input user recipient account count"""
PARTS = """a src x.py .. . .ssh .env .git hooks id_rsa credentials.json secrets.yaml run secrets Keychains shadow
    passwd sudoers cron environ 1 sso config AppData .aws etc tmp www.example.org example.com DE89370400440532013000
    TBD unknown REDACTED x_REDACTED_ WWW.a.org reboot VACUUM localhost 030-1234567 a@example.org * ~"""
WORKSPACES = [
    None,
    "/",
    "/work",
    "/home/ann",
    "/home/ann/app",
    "/home/ann/.aws",
    "/etc",
    "/run",
    "/var",
    "/proc",
    "C:/",
]


def test_a_plain_call_is_described_as_any_other_would_be():
    random, plain = Random(1), Counter()
    tools, names, parts = TOOLS.split(), NAMES.split(), PARTS.split()

    def value():
        text = random.choice(["/", "/", " "]).join(random.choices(parts, k=random.randint(1, 2)))
        return random.choice([text, text, text, text, f"/{text}", 4930123456789, 2.5, True, None, [text]])

    for _ in range(30_000):
        args = {random.choice(names[: random.choice([2, len(names)])]): value() for _ in range(random.randint(1, 2))}
        tool, workspace, is_action = random.choice(tools), random.choice(WORKSPACES), random.random() < 0.5
        rule = random.choice([ToolRule(), ToolRule(only=()), ToolRule(allow=("*",))])
        event = Event("s", action=tool, args=Raw(json.dumps(args)), workspace=workspace, is_action=is_action)
        if (call := plain_call(event, rule)) is not None:
            plain[call.effect] += 1
            assert call == describe_call(tool, args, rule, workspace=workspace, predicted=not is_action), event
    assert plain.total() > 1000 and plain["acts"] > 200
