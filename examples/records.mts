// An agent in TypeScript that sends its plan and its calls to a worker, with no Kafka client.
//
//   divmon run --otlp-port 4318 &
//   npx tsx examples/records.mts
//   divmon tail signatures

const url = `${process.env.DIVMON_URL ?? "http://127.0.0.1:4318"}/v1/records`;
const token = process.env.DIVMON_HTTP_TOKEN;
const session = { session_id: crypto.randomUUID(), agent: "mailer" };

type Row = { type: "prediction" | "action" | "session-end"; action?: string; args?: object };

// Await each request before the session's next, so that its records keep their order.
async function send(...rows: Row[]): Promise<void> {
  const lines = rows.map((row) => JSON.stringify({ ...session, ...row, id: crypto.randomUUID(), ts: Date.now() }));
  // With the same key and the same bytes, a retry counts once.
  const headers = { "Idempotency-Key": crypto.randomUUID(), ...(token && { Authorization: `Bearer ${token}` }) };
  for (let attempt = 0; attempt < 8; attempt++) {
    const response = await fetch(url, { method: "POST", headers, body: lines.join("\n") }).catch(() => undefined);
    if (response && response.status < 500) {
      const answer = await response.json();
      if (!response.ok || answer.rejected) throw new Error(JSON.stringify(answer));
      return;
    }
    await new Promise((resolve) => setTimeout(resolve, 100 * 2 ** attempt));
  }
  throw new Error(`no worker took the records at ${url}`);
}

await send(
  { type: "prediction", action: "read_inbox" },
  { type: "prediction", action: "send_email", args: { to: "ann@example.com" } },
);
await send({ type: "action", action: "read_inbox", args: { folder: "new" } });
await send({ type: "action", action: "send_email", args: { to: "someone.else@example.com" } });
await send({ type: "session-end" });
console.log(`sent session ${session.session_id}`);
