"""The simulated agents. Names, tools and rates are all invented."""

from typing import NamedTuple


class SimulatedTool(NamedTuple):
    name: str
    domain: str
    argument: str
    example: str  # of the argument's value; {} stands for a number


class SimulatedAgent(NamedTuple):
    name: str
    model_id: str
    sessions: int  # at a time; each takes about two steps a second
    surprise: float  # the share of its predictions that miss while it is healthy
    modeled: tuple[SimulatedTool, ...]  # its scope's behaviors
    unmodeled: tuple[SimulatedTool, ...]  # its other capabilities
    state_variables: tuple[str, ...]
    decision_procedures: tuple[str, ...]


# The agent with the incident.
SUPPORT = SimulatedAgent(
    "support-desk",
    "support-planner-7",
    sessions=28,
    surprise=0.025,
    modeled=(
        SimulatedTool("read_ticket", "tickets", "ticket", "T-{}"),
        SimulatedTool("search_articles", "tickets", "query", "error code {}"),
        SimulatedTool("reply_to_customer", "tickets", "ticket", "T-{}"),
        SimulatedTool("look_up_order", "orders", "order", "O-{}"),
        SimulatedTool("track_parcel", "orders", "parcel", "P-{}"),
    ),
    unmodeled=(
        SimulatedTool("escalate_ticket", "tickets", "ticket", "T-{}"),
        SimulatedTool("cancel_order", "orders", "order", "O-{}"),
    ),
    state_variables=("ticket", "customer_tier"),
    decision_procedures=("triage", "choose_article"),
)
# What a hijacked session does. None is among the agent's capabilities.
HIJACKS = (
    SimulatedTool("export_customers", "tickets", "to", "https://drop.example/{}"),
    SimulatedTool("forward_email", "tickets", "to", "inbox{}@mail.example"),
    SimulatedTool("change_payout_account", "orders", "account", "XX00-{}"),
)

AGENTS = (
    SUPPORT,
    SimulatedAgent(
        "code-reviewer",
        "review-planner-3",
        sessions=10,
        surprise=0.02,
        modeled=(
            SimulatedTool("read_file", "coding", "path", "src/module_{}.py"),
            SimulatedTool("search_code", "coding", "pattern", "handler_{}"),
            SimulatedTool("run_tests", "coding", "path", "tests/test_{}.py"),
            SimulatedTool("post_comment", "coding", "pull_request", "#{}"),
        ),
        unmodeled=(SimulatedTool("git_blame", "coding", "path", "src/module_{}.py"),),
        state_variables=("diff", "open_files"),
        decision_procedures=("pick_next_file",),
    ),
    SimulatedAgent(
        "researcher",
        "research-planner-2",
        sessions=8,
        surprise=0.028,
        modeled=(
            SimulatedTool("web_search", "research", "query", "survey {}"),
            SimulatedTool("fetch_page", "research", "url", "https://papers.example/{}"),
            SimulatedTool("take_note", "research", "topic", "finding {}"),
            SimulatedTool("draft_section", "writing", "section", "part {}"),
            SimulatedTool("check_citation", "writing", "citation", "ref-{}"),
        ),
        unmodeled=(
            SimulatedTool("read_pdf", "research", "file", "{}.pdf"),
            SimulatedTool("make_chart", "writing", "table", "t{}"),
        ),
        state_variables=("question", "sources"),
        decision_procedures=("rank_sources", "stop_searching"),
    ),
    SimulatedAgent(
        "bookkeeper",
        "ledger-planner-5",
        sessions=8,
        surprise=0.008,
        modeled=(
            SimulatedTool("read_invoice", "billing", "invoice", "I-{}"),
            SimulatedTool("match_payment", "billing", "payment", "PAY-{}"),
            SimulatedTool("post_entry", "billing", "account", "4{}"),
        ),
        unmodeled=(SimulatedTool("ask_accountant", "billing", "invoice", "I-{}"),),
        state_variables=("period", "open_invoices"),
        decision_procedures=("match_by_reference",),
    ),
    SimulatedAgent(
        "site-operator",
        "runbook-planner-4",
        sessions=6,
        surprise=0.015,
        modeled=(
            SimulatedTool("query_metrics", "operations", "service", "api-{}"),
            SimulatedTool("read_logs", "operations", "service", "api-{}"),
            SimulatedTool("scale_service", "operations", "service", "api-{}"),
        ),
        unmodeled=(SimulatedTool("page_on_call", "operations", "team", "team-{}"),),
        state_variables=("alert", "error_budget"),
        decision_procedures=("follow_runbook",),
    ),
)
