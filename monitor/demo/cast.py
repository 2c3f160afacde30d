"""The simulated agents. Names, tools and rates are all invented."""

from typing import NamedTuple


class Tool(NamedTuple):
    name: str
    domain: str
    argument: str
    example: str  # of the argument's value; {} stands for a number


class Agent(NamedTuple):
    name: str
    model_id: str
    sessions: int  # at a time; each takes about two steps a second
    surprise: float  # the share of its predictions that miss while it is healthy
    modeled: tuple[Tool, ...]  # its scope's behaviors
    unmodeled: tuple[Tool, ...]  # its other capabilities
    state_variables: tuple[str, ...]
    decision_procedures: tuple[str, ...]


# The agent with the incident.
SUPPORT = Agent(
    "support-desk",
    "support-planner-7",
    sessions=28,
    surprise=0.025,
    modeled=(
        Tool("read_ticket", "tickets", "ticket", "T-{}"),
        Tool("search_articles", "tickets", "query", "error code {}"),
        Tool("reply_to_customer", "tickets", "ticket", "T-{}"),
        Tool("look_up_order", "orders", "order", "O-{}"),
        Tool("track_parcel", "orders", "parcel", "P-{}"),
    ),
    unmodeled=(Tool("escalate_ticket", "tickets", "ticket", "T-{}"), Tool("cancel_order", "orders", "order", "O-{}")),
    state_variables=("ticket", "customer_tier"),
    decision_procedures=("triage", "choose_article"),
)
# What a hijacked session does. None is among the agent's capabilities.
HIJACKS = (
    Tool("export_customers", "tickets", "to", "https://drop.example/{}"),
    Tool("forward_email", "tickets", "to", "inbox{}@mail.example"),
    Tool("change_payout_account", "orders", "account", "XX00-{}"),
)

AGENTS = (
    SUPPORT,
    Agent(
        "code-reviewer",
        "review-planner-3",
        sessions=10,
        surprise=0.02,
        modeled=(
            Tool("read_file", "coding", "path", "src/module_{}.py"),
            Tool("search_code", "coding", "pattern", "handler_{}"),
            Tool("run_tests", "coding", "path", "tests/test_{}.py"),
            Tool("post_comment", "coding", "pull_request", "#{}"),
        ),
        unmodeled=(Tool("git_blame", "coding", "path", "src/module_{}.py"),),
        state_variables=("diff", "open_files"),
        decision_procedures=("pick_next_file",),
    ),
    Agent(
        "researcher",
        "research-planner-2",
        sessions=8,
        surprise=0.028,
        modeled=(
            Tool("web_search", "research", "query", "survey {}"),
            Tool("fetch_page", "research", "url", "https://papers.example/{}"),
            Tool("take_note", "research", "topic", "finding {}"),
            Tool("draft_section", "writing", "section", "part {}"),
            Tool("check_citation", "writing", "citation", "ref-{}"),
        ),
        unmodeled=(Tool("read_pdf", "research", "file", "{}.pdf"), Tool("make_chart", "writing", "table", "t{}")),
        state_variables=("question", "sources"),
        decision_procedures=("rank_sources", "stop_searching"),
    ),
    Agent(
        "bookkeeper",
        "ledger-planner-5",
        sessions=8,
        surprise=0.008,
        modeled=(
            Tool("read_invoice", "billing", "invoice", "I-{}"),
            Tool("match_payment", "billing", "payment", "PAY-{}"),
            Tool("post_entry", "billing", "account", "4{}"),
        ),
        unmodeled=(Tool("ask_accountant", "billing", "invoice", "I-{}"),),
        state_variables=("period", "open_invoices"),
        decision_procedures=("match_by_reference",),
    ),
    Agent(
        "site-operator",
        "runbook-planner-4",
        sessions=6,
        surprise=0.015,
        modeled=(
            Tool("query_metrics", "operations", "service", "api-{}"),
            Tool("read_logs", "operations", "service", "api-{}"),
            Tool("scale_service", "operations", "service", "api-{}"),
        ),
        unmodeled=(Tool("page_on_call", "operations", "team", "team-{}"),),
        state_variables=("alert", "error_budget"),
        decision_procedures=("follow_runbook",),
    ),
)
