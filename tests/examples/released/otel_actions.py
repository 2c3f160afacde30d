"""An agent whose tools are already traced. It sends only its plan; its actions come from the OpenTelemetry exporter.

pip install opentelemetry-sdk opentelemetry-exporter-otlp-proto-http
divmon run --otlp-port 4318 &
python examples/otel_actions.py

The exporter finds the worker by OTEL_EXPORTER_OTLP_ENDPOINT (default http://localhost:4318), the SDK by DIVMON_BROKER.
"""

import json
import sys
import uuid

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from monitor.sdk import Monitor, signatures

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("example")


def call_tool(session_id: str, name: str, **args: str) -> None:
    """Stands in for a framework's instrumentation, which writes the same attributes."""
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.conversation.id": session_id,
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": json.dumps(args),
    }
    with tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes):
        print(f"calling {name}")


session_id = uuid.uuid4().hex
monitor = Monitor()
with monitor.session(session_id, agent="mailer") as session:
    session.plan([("read_inbox", {"folder": "new"}), ("send_email", {"to": "ann@example.com"})])
    call_tool(session_id, "read_inbox", folder="new")
    call_tool(session_id, "send_email", to="someone.else@example.com")
monitor.flush()
provider.shutdown()

for signature in signatures(session_id, timeout=30):
    print(f"{signature.kind}: {signature.reason}")
    break
else:
    sys.exit("no signature came; is a worker running with --otlp-port?")
