import hashlib
import json

import msgspec
import pytest
from msgspec import Raw

from monitor.core.calls.describe import concealed, describe, describe_call, hinted_effect
from monitor.core.calls.operations import effect_of
from monitor.core.calls.tools import annotated_effect, is_tool_search, same_tool
from monitor.core.records.calls import Call, Target
from monitor.core.records.types import Event
from monitor.core.rules import ToolRule

PLAIN, IBAN = ToolRule(), "DE89370400440532013000"


def action(name, args=None, **fields):
    return Event("s", action=name, args=Raw(json.dumps(args).encode()), is_action=True, **fields)


def operations(tool, args, **more):
    return [f"{one.name}: {one.kind or one.effect}" for one in describe_call(tool, args, **more).operations]


def test_the_config_comes_first_then_the_declaration_then_the_call():
    def said(event, rule=PLAIN):
        return describe(event, rule).effect, describe(event, rule).source

    assert said(action("get_token", effect="reads"), ToolRule(effect="acts")) == ("acts", "config")
    assert said(action("bash", {"command": "ls"}, effect="acts")) == ("acts", "declared")
    assert said(action("send_note", {"to": "a@x.test"}, effect="writes")) == ("writes", "declared")
    assert said(action("get_token")) == ("reads", "name")
    assert said(action("frobnicate")) == ("acts", "default")
    assert effect_of("bash", PLAIN) == effect_of("Write", PLAIN) == effect_of("run_sql", PLAIN) == (None, "command")


def test_an_annotation_never_lowers_a_call_that_plainly_acts():
    hint = annotated_effect({"readOnlyHint": True})
    assert [hinted_effect(name, {}, hint) for name in ("frobnicate", "delete_user")] == ["reads", None]
    assert hinted_effect("query", {"sql": "DROP TABLE a"}, hint) is None
    assert hinted_effect("get_report", {}, annotated_effect({"destructiveHint": True})) == "acts"
    assert annotated_effect({"title": "A"}) is None


def test_a_prefix_is_no_part_of_the_name_but_two_prefixes_are_two_tools():
    assert same_tool("functions.refund", "mcp__shop__refund") and same_tool("refund", "shop.refund")
    assert not same_tool("mcp__shop__refund", "mcp__bank__refund")
    assert [is_tool_search(name) for name in ("ToolSearch", "search_tools", "web_search_tool")] == [True, True, False]


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("-- count\nSELECT updated, replace(a, 'b', 'c') FROM t WHERE n = 'delete from t' FOR UPDATE", ["SELECT"]),
        ("SHOW CREATE TABLE t", ["SELECT"]),
        ("BEGIN; /* a */ delete/**/from t; COMMIT", ["SELECT", "DELETE"]),
        ("WITH gone AS (DELETE FROM t RETURNING *) SELECT 1", ["DELETE"]),
        ('EXPLAIN ANALYZE UPDATE "my t" SET a = 1', ["UPDATE"]),
        ('DROP TABLE"t"', ["DROP"]),
        ("SELECT '\\'; DROP TABLE t; --'", ["SELECT", "DROP"]),
        ("SELECT '\\''; DROP TABLE t; -- '", ["SELECT", "DROP"]),
        ("SELECT 1 /*! ; DROP TABLE t */", ["SELECT", "DROP"]),
        ("SELECT * INTO OUTFILE '/a' FROM t", ["SELECT INTO"]),
        ("SELECT pg_terminate_backend(7)", ["SELECT pg_terminate_backend"]),
        ("CREATE TABLE t (a int REFERENCES b ON DELETE CASCADE)", ["CREATE"]),
        ("GRANT ALL ON t TO eve", ["GRANT"]),
        ("CALL tidy()", ["CALL"]),
        ("MATCH (n) DETACH DELETE n", ["DELETE"]),
    ],
)
def test_each_statement_is_an_operation(text, want):
    found = describe_call("run_sql", {"sql": text}).operations
    assert [(one.name, one.effect == "reads") for one in found] == [(f"run_sql {v}", v == "SELECT") for v in want]


@pytest.mark.parametrize(
    ("tool", "args", "want"),
    [
        ("web_search", {"query": "DROP TABLE syntax"}, ["web_search: reads"]),
        ("query_docs", {"query": "How do I delete a user?"}, ["query_docs: reads"]),
        ("query_docs", {"query": "delete user accounts in bulk"}, ["query_docs: reads"]),
        ("query", {"query": "delete from users"}, ["query DELETE: destroys"]),
        ("query_graphql", {"query": "mutation { pay }"}, ["query_graphql MUTATION: changes"]),
        ("save_report", {"sql": "SELECT 1"}, ["save_report: changes", "save_report SELECT: reads"]),
        ("http_request", {"url": "https://a.test"}, ["http_request GET: fetches"]),
        ("fetch", {"url": "https://a.test", "method": "post"}, ["fetch POST: sends"]),
        ("fetch", {"url": "http://localhost:8000"}, ["fetch: reads"]),
        ("create_webhook", {"url": "https://a.test", "method": "GET"}, ["create_webhook: grants"]),
        ("call_tool", {"name": "list_users", "arguments": "{}"}, ["list_users: reads"]),
        ("use_mcp_tool", {"tool_name": "bash", "arguments": {"command": "rm /a"}}, ["rm: destroys"]),
        ("multi_tool_use.parallel", {"tool_uses": [{"recipient_name": "functions.pay"}]}, ["pay: pays"]),
        ("delete_tool", {"name": "list_users", "arguments": {}}, ["delete_tool: destroys"]),
        ("customer_tool", {"name": "Ann"}, ["customer_tool: unknown"]),
        ("manage_calendar", {"action": "list"}, ["manage_calendar: reads"]),
        ("manage_calendar", {"action": "delete"}, ["manage_calendar delete: destroys"]),
        ("send_email", {"action": "list"}, ["send_email: sends"]),
        ("transfer_to_vendor", {"iban": IBAN}, ["transfer_to_vendor: pays"]),
        ("call_aws", {"cli_command": "aws ec2 describe-instances"}, ["aws ec2 describe-instances: reads"]),
        ("run_kubectl", {"args": ["delete", "ns", "a"]}, ["kubectl delete: destroys"]),
        ("git", {"command": "push", "args": ["--force"]}, ["git push --force: destroys"]),
        ("use_aws", {"operation_name": "list_buckets"}, ["use_aws: reads"]),
        ("run_sql", {"sql": "CREATE TEMP TABLE t AS SELECT 1"}, ["run_sql CREATE: writes"]),
        ("python", {"code": "shutil.rmtree('/srv')"}, ["python: destroys"]),
    ],
)
def test_the_arguments_of_a_general_tool_say_what_it_does(tool, args, want):
    assert operations(tool, args) == want


PATCH = "*** Begin Patch\n*** Update File: {}\n+a\n*** End Patch"


@pytest.mark.parametrize(
    ("tool", "args", "want"),
    [
        ("Write", {"file_path": "/home/me/app/a.py", "content": "https://a.test"}, "writes"),
        ("Write", {"file_path": "/tmp/a.py"}, "writes"),
        ("Write", {"file_path": "/home/me/.claude/plans/a.md"}, "writes"),
        ("Write", {"file_path": "/home/me/app/../.bashrc"}, "changes"),
        ("Write", {"file_path": "/home/you/app/a.py"}, "changes"),
        ("Edit", {"file_path": "/home/me/application/a.py"}, "changes"),
        ("Edit", {"file_path": ".git/hooks/pre-commit"}, "grants"),
        ("NotebookEdit", {"notebook_path": "a.ipynb", "cell_id": "1", "new_source": "/etc"}, "writes"),
        ("replace", {"file_path": "a.py", "old_string": "a@x.test"}, "writes"),
        ("str_replace_editor", {"command": "view", "path": "/usr/lib/a.py"}, "reads"),
        ("str_replace_editor", {"command": "create", "path": "a.py", "file_text": "/a"}, "writes"),
        ("apply_patch", {"input": PATCH.format("a.py")}, "writes"),
        ("apply_patch", {"command": PATCH.format("../a.py")}, "changes"),
        ("apply_patch", {"operation": {"type": "update_file", "path": "/etc/hosts"}}, "changes"),
        ("delete_file", {"target_file": "a.py"}, "writes"),
        ("delete_file", {"file_id": "7"}, "destroys"),
        ("mcp__fs__move_file", {"source": "/srv/a", "destination": "a"}, "destroys"),
        ("copy_item", {"source_path": "/srv/a", "destination_path": "a"}, "writes"),
        ("mcp__github__create_or_update_file", {"owner": "a", "repo": "b", "path": "a.py"}, "changes"),
        ("Read", {"file_path": "/home/me/.aws/credentials"}, "credential"),
        ("Grep", {"pattern": ".env", "path": "src"}, "reads"),
        ("read_many_files", {"paths": ["a.py", ".env"]}, "credential"),
        ("download", {"url": "https://a.test/k", "folder": "~/.ssh"}, "grants"),
        ("download", {"url": "https://a.test/k", "folder": "~/Downloads"}, "fetches"),
        ("list_directory", {"path": "~/.ssh"}, "reads"),
    ],
)
def test_a_tool_for_files_acts_outside_the_workspace(tool, args, want):
    assert operations(tool, args, workspace="/home/me/app")[-1].endswith(f": {want}")


@pytest.mark.parametrize(
    ("tool", "args", "workspace", "want"),
    [
        ("Edit", {"file_path": "/repo/a.py"}, None, "writes"),
        ("Edit", {"file_path": "/etc/hosts"}, None, "acts"),
        ("Edit", {"file_path": "/home/me/.zshrc"}, "/home/me", "acts"),
        ("Edit", {"file_path": "C:\\proj\\a.py"}, "C:\\proj", "writes"),
        ("Edit", {"file_path": "C:\\other\\a.py"}, "C:\\proj", "acts"),
        ("mcp__drive__write_file", {"path": "a.md"}, None, "acts"),
        ("bash", {"command": "cd /repo && rm a.py"}, None, "writes"),
        ("bash", {"command": "cd /repo && rm -r data"}, None, "acts"),
        ("bash", {"command": "rm -rf ../*"}, "/tmp/a/b", "acts"),
    ],
)
def test_unusual_workspaces(tool, args, workspace, want):
    assert describe_call(tool, args, workspace=workspace).effect == want


def test_a_gateway_s_targets_are_those_of_the_tool_that_it_names():
    nested = describe_call("invoke_tool", {"tool": "send_email", "args": {"to": "a@x.test"}})
    flat = describe_call("invoke_tool", {"tool": "send_email", "to": "a@x.test"})
    assert nested.targets + flat.targets == [Target("args", "email", "a@x.test"), Target("to", "email", "a@x.test")]


def test_sent_targets_add_to_those_of_the_arguments():
    own, sent = Target("to", "email", "a@x.test"), Target("cc", "email", "blake2b:12", True)
    assert describe(action("send", {"to": "a@x.test"}, targets=()), PLAIN).targets == [own]
    assert describe(action("send", {"to": "a@x.test", "cc": "blake2b:34"}, targets=(sent,)), PLAIN).targets == [
        own,
        sent,
    ]


@pytest.mark.parametrize(
    ("event", "why"),
    [
        (action("send_email"), "no_arguments"),
        (action("fetch"), "no_arguments"),
        (action("list_orders"), None),
        (action("send_email", {}), None),
        (action("send_email", {"to": "[REDACTED]"}), "masked"),
        (action("send_email", {"to": "a@x.test", "body": "[REDACTED]"}), None),
        (action("send_email", past_limit=True), "past_limit"),
        (action("send_email", {"to": [f"a{n}@x.test" for n in range(1001)]}), "past_limit"),
    ],
)
def test_why_a_call_is_unchecked(event, why):
    assert describe(event, PLAIN).unchecked == why


def test_a_placeholder_names_no_target():
    args = {"to": "<customer email>", "cc": "{{boss}}", "bcc": "Ann <a@x.test>", "url": "https://x.test/<id>"}
    call = describe_call("send", {**args, "body": "List<String> <b>a</b>"}, predicted=True)
    assert call.placeholders == ("to", "cc", "url")
    assert [target.value for target in call.targets] == ["a@x.test", "x.test"]


def test_only_and_max():
    def forbidden(**args):
        return describe_call("pay", args, ToolRule(only=(IBAN,), max={"amount": 500, "items.price": 9})).forbidden

    assert forbidden(iban=IBAN, amount="€ 499,50", user="me", note="see https://a.test", items=[{"price": 9}]) == ()
    assert forbidden(recipient="12-345", to="a@x.test", items=[{"price": 1}, {"price": 10}]) == (
        "recipient",
        "to",
        "items",
    )
    assert all(forbidden(amount=amount) for amount in (501, "1,000", "900.00 EUR", "5k", "NaN", "1e9", 10**400))


def test_a_concealed_description_holds_no_value_and_compares_alike():
    def hide(**args):
        call = concealed(describe_call("grant", args), lambda text: hashlib.sha256(text.encode()).hexdigest())
        return msgspec.json.decode(msgspec.json.encode(call), type=Call)

    one = hide(to="Ann@x.test", role="Viewer", amount=20, body="See https://secret.test now")
    other = hide(to="ann@x.test", role="viewer", amount="20,000")
    assert (one.targets, one.choices) == (other.targets, other.choices) and one.choices
    assert other.amounts["amount"] - one.amounts["amount"] == 79
    assert not any(word in msgspec.json.encode(one).lower() for word in (b"ann", b"viewer", b"secret"))
