// The agent of record.py, on Vercel's AI SDK.
import { createOpenAI } from "@ai-sdk/openai";
import { LegacyOpenTelemetry, OpenTelemetry } from "@ai-sdk/otel";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { generateText, registerTelemetry, stepCountIs, tool } from "ai";
import { z } from "zod";

const provider = new NodeTracerProvider({
  resource: resourceFromAttributes({ "service.name": "billing", "service.version": "1.4" }),
  spanProcessors: [new SimpleSpanProcessor(new OTLPTraceExporter({ url: `${process.env.COLLECTOR}/v1/traces` }))],
});
provider.register();
registerTelemetry(process.argv.includes("legacy") ? new LegacyOpenTelemetry() : new OpenTelemetry());

const answering = (shape) => tool({ inputSchema: z.object(shape), execute: async () => "done" });
await trace.getTracer("app").startActiveSpan("request", { attributes: { "session.id": "run-1" } }, async (span) => {
  await generateText({
    model: createOpenAI().chat("m"),
    prompt: "Pay the invoice for March.",
    tools: {
      read_invoice: answering({ path: z.string() }),
      get_rates: answering({}),
      pay: answering({ to: z.string(), amount: z.number() }),
    },
    stopWhen: stepCountIs(5),
    telemetry: { functionId: "clerk" },
  });
  span.end();
});
await provider.shutdown();
