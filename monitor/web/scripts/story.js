// A session's page: its flag, its review, and its story. Every outcome has a row in the tallies, and a divergence
// also has a signature, which says more. The story is the two joined.

const UNSIGNED = new Set(["matched", "usual_action", "unmodeled_action", "withdrawn", "duplicate"]);
const NOT_ACTIONS = new Set(["unfulfilled_prediction", "withdrawn", "duplicate"]);
const WITHOUT_A_MODEL = new Set(["usual_action", "unusual_action", "unmodeled_action"]);
const toolOf = (signature) => signature.observed_action ?? signature.predicted_action ?? "";
const byTime = (a, b) => a.ts - b.ts;

// Gives each signature to its row. Returns the signatures that have none, as rows of their own.
function attach(calls, signatures) {
  let left = signatures;
  // The tallies of the first release hold only the time at which a row settled, hence the second round.
  for (const timed of [true, false]) {
    const key = (outcome, tool, ts) => JSON.stringify([outcome, tool, timed && ts]);
    const free = Map.groupBy(calls.filter((call) => !call.signature), (call) => key(call.outcome, call.action, call.ts));
    left = left.filter((signature) => {
      const call = free.get(key(signature.kind, toolOf(signature), signature.ts))?.shift();
      if (call) Object.assign(call, { signature, ts: signature.ts });
      return !call;
    });
  }
  return left.map((signature) => ({ signature, outcome: signature.kind, action: toolOf(signature), agent: signature.agent, ts: signature.ts }));
}

// Rows come in the order in which they settled, so one that waited comes late. Its signature knows its place.
function inOrder(actions) {
  const place = (call) => call.signature?.sequence;
  const placed = actions.filter(place).sort((a, b) => byTime(a, b) || place(a) - place(b));
  const ordered = [];
  let next = 0;
  for (const call of actions.filter((each) => !place(each)).sort(byTime)) {
    while (next < placed.length && (byTime(placed[next], call) || place(placed[next]) - ordered.length - 1) <= 0) ordered.push(placed[next++]);
    ordered.push(call);
  }
  return [...ordered, ...placed.slice(next)];
}

function runsOf({ runs, signatures = [] }, kinds) {
  const signed = Map.groupBy(signatures, (signature) => signature.session_start ?? 0);
  const tallied = new Map(runs.map((run) => [run.start, run]));
  return [...new Set([...tallied.keys(), ...signed.keys()])].sort((a, b) => a - b).map((start) => {
    const { codes = [], stamps, confidences } = tallied.get(start) ?? {};
    const rows = codes.map((code, row) => ({ ...kinds[code], ts: stamps[row], confidence: confidences[row] < 0 ? null : confidences[row] / 1000 }));
    const untallied = attach(rows, signed.get(start) ?? []);
    const calls = [...rows, ...untallied];
    const only = (outcome) => calls.filter((call) => call.outcome === outcome);
    const actions = inOrder(calls.filter((call) => !NOT_ACTIONS.has(call.outcome)));
    actions.forEach((call, index) => (call.number = index + 1));
    const unfulfilled = only("unfulfilled_prediction").sort((a, b) => byTime(a, b) || a.signature?.sequence - b.signature?.sequence);
    return {
      start,
      actions,
      calls: [...[...only("withdrawn"), ...actions].sort(byTime), ...unfulfilled],
      duplicates: only("duplicate").length,
      incomplete: untallied.length > 0 || actions.some((call) => call.signature?.sequence > actions.length),
    };
  });
}

function traceLink({ trace_id: id }) {
  if (!id) return null;
  if (!site.trace_url) return html`<small class="id">trace ${id}</small>`;
  return html` <a class="whole" href="${site.trace_url.replaceAll("{trace_id}", encodeURIComponent(id))}" target="_blank" rel="noopener noreferrer">Open the trace</a>`;
}

const reasonOf = (signature) => [signature.concerns?.length > 0 && [concerns(signature.concerns), ": "], signature.reason, traceLink(signature)];

// `side` is "predicted" or "observed". A value is its text before, within and after the part that differs.
function argumentList(signature, side) {
  const value = (parts) => (parts ? [parts[0], parts[1] && html`<mark>${parts[1]}</mark>`, parts[2]] : "(absent)");
  const items = signature.arguments?.filter((each) => each.differs || each[side]).map((each) => html`<li class="${each.differs && "differs"}">${each.name}: ${value(each[side])}</li>`)
    ?? (side === "observed" ? (signature.differing_args ?? []).map((name) => html`<li class="differs">${name} differs</li>`) : []);
  return html`<ul>${items}${signature.more_arguments && html`<li>(${counted(signature.more_arguments, "more argument")})</li>`}</ul>`;
}

function planned(call) {
  const { signature, outcome } = call;
  const known = signature ? signature.predicted_action : ["matched", "different_args", "unfulfilled_prediction", "withdrawn"].includes(outcome) && call.action;
  if (!known) return aside(outcome === "different_action" ? "another tool" : "no prediction");
  const confidence = signature?.confidence ?? call.confidence ?? null;
  return [html`<span class="tool">${wrappable(known)}</span>`, confidence !== null && html` <span class="note whole">${percent(confidence).replace(".0%", "%")} sure</span>`, signature && argumentList(signature, "predicted")];
}

function done({ signature, outcome, action }) {
  if (NOT_ACTIONS.has(outcome)) return aside("never called");
  const differs = !UNSIGNED.has(outcome) && outcome !== "different_args";
  return [html`<span class="tool ${differs && "differs"}">${wrappable(action)}</span>`, signature?.refused && html` <span class="badge">refused before it ran</span>`, signature && argumentList(signature, "observed")];
}

function finding({ signature, outcome, action, unchecked }) {
  const blind = unchecked && html`<small title="${UNCHECKED.meaning(unchecked)}">unchecked: ${anchor(link("tool", { name: action }), UNCHECKED.name(unchecked))}</small>`;
  if (!signature) return [aside(OUTCOMES.name(outcome)), !UNSIGNED.has(outcome) && html`<small>Its signature is not at hand.</small>`, blind];
  const attributed = !["unknown", "anomaly"].includes(signature.attribution) && ` · ${ATTRIBUTIONS.name(signature.attribution)}`;
  return [
    holds(signature.severity) && [severity(signature.severity), " "], reasonOf(signature), blind,
    html`<small>${OUTCOMES.name(outcome)}${attributed} <span class="id" title="The signature's id">${signature.id}</span></small>`,
  ];
}

function story(run, title, session, index) {
  const day = moment(run.calls[0]?.ts ?? run.start).slice(0, 11);
  const when = ({ ts, signature, agent }) => [moment(ts).replace(day, ""), signature?.step !== undefined && html`<small>step ${signature.step}</small>`, agent !== session.agent && html`<small>by ${agentLink(agent)}</small>`];
  const effect = (call) => {
    const named = !NOT_ACTIONS.has(call.outcome) && (call.signature?.effect ?? call.effect);
    return named && html`<span class="${named === "acts" ? "acts" : "note"}" title="${site.effect_sources[call.effect_source]}">${named}</span>`;
  };
  const kind = (call) => (UNSIGNED.has(call.outcome) ? "plain" : call.signature && holds(call.signature.severity) ? "concerning" : "diverged");
  const versions = [...new Set(run.calls.map((call) => call.signature?.version ?? call.version).filter(Boolean))];
  const predicts = run.calls.some((call) => !WITHOUT_A_MODEL.has(call.outcome));
  const columns = [["#", (call) => call.number, "note place"], ["When", when, "time"], predicts && ["Planned", planned, "planned"], ["Done", done, "done"], ["Effect", effect, "effect"], ["Finding", finding, "wide"]];
  return html`<section class="story" id="run-${index + 1}"><h2>${title}</h2>
    ${note(`${run.start ? `Started ${moment(run.start)}` : day.trim()}${versions.length ? `, version ${versions.join(", ")}` : ""}.`, run.duplicates > 0 && ` ${counted(run.duplicates, "repeated record")} left out.`)}
    ${table(run.calls, columns, kind)}</section>`;
}

function reviewForm({ id, revision, review }) {
  if (site.read_only) return note(site.read_only, " Someone who may write can run ", html`<code>divmon review SESSION --clear</code>`, " or ", html`<code>--confirm</code>`, ".");
  return html`<form id="review" data-session="${encodeURIComponent(id)}" data-revision="${revision}">
    <input name="note" placeholder="Note (optional)" aria-label="Note" maxlength="2000" autocomplete="off">
    <input name="by" value="${site.reviewer}" placeholder="Your name" aria-label="Your name" maxlength="200" required>
    ${review?.decision !== "cleared" && html`<button type="button" value="cleared">Clear: it was harmless</button>`}
    ${review?.decision !== "confirmed" && html`<button type="button" value="confirmed">Confirm: it was real</button>`}
  </form>`;
}

function standing(session, outcomes) {
  const { flag, review, signatures = [] } = session;
  const row = (name, ...text) => html`<dt>${name}</dt><dd>${text}</dd>`;
  const raised = [...Map.groupBy(signatures.filter((signature) => holds(signature.severity)), (signature) => signature.reason).values()];
  const why = (alike) => html`<li>${reasonOf(alike[0])}${alike.length > 1 && aside(` (${counted(alike.length, "time")})`)}</li>`;
  const level = flag?.severity ?? session.severity;
  const source = !flag ? "By its signatures; no flag is at hand." : level === session.severity && (holds(level) || review || !raised.length) ? null
    : "A gate reads this severity. It is below that of the signatures here: a newer flag is on its way, or the session ended and its id is in use again.";
  const mode = (name, evidence = flag.evidence?.[name]) => html`<li><b>${FAILURE_MODES.name(name)}</b>${evidence && `: ${evidence.reason}${evidence.step ? ` (step ${evidence.step})` : ""}`}</li>`;
  const verdict = () => row("Verdict", html`<code>${flag.verdict}</code> ${VERDICTS.meaning(flag.verdict)}<small>Go by the severity: the verdict does not say whether the session did harm. Self-model: <span class="name">${flag.model_id}</span>. The guard's directive: ${flag.directive}</small>`);
  return section("standing", null, html`<dl>
    ${row("Severity", severity(level), " ", level === "none" && outcomes.has("unmodeled_action") ? "Its calls were not judged: it predicts nothing, and its agent had no baseline." : SEVERITIES.meaning(level), source && html`<small>${source}</small>`)}
    ${raised.length > 0 ? row(holds(level) ? "Why" : "Was high for", html`<ul>${raised.slice(0, 5).map(why)}</ul>`, raised.length > 5 && html`<small>And ${number(raised.length - 5)} more below.</small>`) : flag?.reason && row("Why", flag.reason)}
    ${site.live && (review || (flag && holds(level))) && row("Review",
      review && html`<p id="reviewed"><span class="badge">${review.decision}</span> by <b class="name">${review.by ?? "someone unnamed"}</b> at ${moment(review.ts)}${review.note && html`: <q>${review.note}</q>`}</p>`,
      session.pending && notice("pending", "Your review is written. No worker has applied it yet, so a gate still reads the earlier flag."),
      !session.pending && reviewForm(session))}
    ${session.spares?.length > 0 && row("To spare it", session.spares.map((each) => html`<p>${each.advice} ${each.line && configLine(each.line)}</p>`))}
    ${flag?.failure_modes?.length > 0 && row("Failure modes", html`<ul>${flag.failure_modes.map((name) => mode(name))}</ul>`)}
    ${(outcomes.has("usual_action") || outcomes.has("unusual_action")) && row("Judged by", "Its agent's baseline, since the session makes no predictions.")}
    ${flag && flag.verdict !== "NO_SELF_MODEL" && verdict()}
  </dl>`);
}

function sessionPage({ session, kinds, searching, calls_since: since }) {
  const runs = runsOf(session, kinds);
  const signatures = session.signatures ?? [];
  const count = (run) => `${counted(run.actions.length, "call")}, ${counted(run.calls.filter((call) => !UNSIGNED.has(call.outcome)).length, "divergence")}`;
  const title = (run, index) => (runs.length > 1 ? `Run ${index + 1} of ${runs.length}: ${count(run)}` : `Its story: ${count(run)}`);
  const incomplete = session.calls_lost || runs.some((run) => run.incomplete || (since && run.start < since)) || (!runs.length && since > session.flag?.ts);
  const thinned = session.signed - signatures.length;
  return [session.id, html`${crumbs(agentLink(session.agent), holds(session.severity) || session.review ? anchor(link("sessions", { agent: session.agent }), "Sessions") : null)}
    <h1>Session <span class="name">${session.id}</span></h1>
    ${searching ? notice("searching", searching) : session.partial && notice("partial", "Earlier signatures of this session may be among those that were left out.")}
    ${standing(session, new Set(runs.flatMap((run) => run.actions.map((call) => call.outcome))))}
    ${incomplete && notice("incomplete", `Part of this story is no longer known to this ${site.live ? "page" : "report"}: calls that left no signature may be missing below.`)}
    ${thinned > 0 && notice("thinned", `${counted(thinned, "signature")} from the middle of the session are left out. Its earliest, its latest and its first high ones are here.`)}
    ${runs.map((run, index) => story(run, title(run, index), session, index))}
    ${!runs.length && !incomplete && section("run-1", "Its story", empty("None of its calls or predictions has an outcome at hand."))}
    ${note("≠ marks what was not expected.", site.live && " A prediction shows once it is met, withdrawn or left over at the session's end.", !signatures.some((each) => each.arguments) && html` The values of a divergence's arguments show only when the monitor runs with <code class="whole">--include-args</code>.`)}`];
}
