// Pieces that several pages share.

const section = (id, title, ...body) => html`<section id="${id}">${title && html`<h2>${title}</h2>`}${body}</section>`;
const note = (...text) => html`<p class="note">${text}</p>`;
const aside = (...text) => html`<span class="note">${text}</span>`;
const empty = (...text) => html`<p class="empty">${text}</p>`;
const notice = (id, ...text) => html`<p class="notice" id="${id}">${text}</p>`;
const anchor = (address, text, kind) => html`<a class="${kind}" href="${address}">${text}</a>`;
const agentLink = (name) => anchor(link("agent", { name }), wrappable(name), "name");
const sessionLink = (id) => anchor(link("session", { id }), wrappable(id), "name");
const configLine = (line) => html`<code class="config">${line}</code>`;
// A message that was written for a terminal: it starts in lower case, and has commands between backticks.
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`.split("`").map((part, index) => (index % 2 ? html`<code>${part}</code>` : part));
const holds = (level) => level !== "none" && level !== "low"; // as a gate does
const severity = (level) => html`<span class="badge ${holds(level) && "alarm"}">${level}</span>`;
const concerns = (names) => joined(names.map((name) => html`<b class="concern" title="${CONCERNS.meaning(name)}">${CONCERNS.name(name)}</b>`));
const share = (rate) => html`<span class="whole"><b class="rate">${percent(rate)}</b>${meter(rate)}</span>`;
const interval = (range) => range && `${percent(range.low)} to ${percent(range.high)}`;
const gap = (value) => (value === null ? "n/a" : `${value >= 0.0005 ? "+" : ""}${(100 * value).toFixed(1).replace(/^-(0\.0)$/, "$1")} pts`);
const period = () => site.window && html` <span class="note">in the last ${site.window_name}</span>`;
const crumbs = (...links) => html`<nav class="crumbs" aria-label="Up">${joined([anchor(link(""), "Fleet"), ...links.filter(Boolean)], " › ")}</nav>`;

// With an agent, it leads to that agent's sessions that diverged on the tool.
function toolLink(tool, agent = null) {
  if (tool === site.other) return html`<span class="note" title="The fleet has too many agents and tools to count each apart.">(other tools)</span>`;
  return anchor(agent === null ? link("tool", { name: tool }) : link("sessions", { agent, tool }), wrappable(tool), "tool");
}

// A column is its heading, the function that gives an item's cell, and its class. On a narrow screen each row is a
// card, in which a cell shows its own heading.
function table(items, columns, classOf = () => null) {
  const shown = columns.filter(Boolean);
  const cells = (item, index) => shown.map(([heading, cell, kind]) => html`<td class="${kind}" data-label="${heading}">${cell(item, index)}</td>`);
  return html`<table><thead><tr>${shown.map(([heading, , kind]) => html`<th class="${kind}">${heading}</th>`)}</tr></thead>
    <tbody>${items.map((item, index) => html`<tr class="${classOf(item)}">${cells(item, index)}</tr>`)}</tbody></table>`;
}

// The first `most` items, and the others behind a line that opens.
function folded(items, most, noun, draw) {
  const rest = items.slice(most);
  return [draw(items.slice(0, most)), rest.length > 0 && html`<details><summary>${counted(rest.length, `more ${noun}`)}</summary>${draw(rest)}</details>`];
}

function pager({ number: at, pages }, path, query = {}) {
  const to = (page, text) => anchor(link(path, { ...query, page: page > 1 ? page : null }), text);
  return pages > 1 && html`<nav class="pager" aria-label="Pages">${at > 1 && to(at - 1, "Previous")}<span>Page ${at} of ${pages}</span>${at < pages && to(at + 1, "Next")}</nav>`;
}

const tile = (label, figure, detail, alarming) => html`<div class="${alarming && "alarm"}"><span>${label}</span><b>${figure}</b><small>${detail}</small></div>`;

function tiles(figures, high, drifting, driftLabel) {
  const stopped = site.live && high.total ? `${number(high.unreviewed)} not yet reviewed` : "made a call that a person should check";
  return html`<div class="tiles" id="tiles">
    ${tile("Surprise rate", percent(figures.surprise_rate), figures.judged ? `${number(figures.surprises)} of ${counted(figures.judged, "action")} unexpected` : "no action has been judged")}
    ${high.total || figures.judged ? tile("High-severity sessions", number(high.total), [stopped, site.lacks_high && "; more may be unlisted"], high.total > 0) : tile("High-severity sessions", "n/a", "no action has been judged")}
    ${drifting || figures.enough_for_drift ? tile(driftLabel, number(drifting), "changed beyond chance, and not back", drifting > 0) : tile(driftLabel, "n/a", "too little data to tell")}
    ${figures.stated > 0 && tile("Stated confidence", percent(figures.mean_confidence), `against ${percent(figures.hit_rate)} that came true`)}
  </div>`;
}

// Says what a surprise is where no prediction defines it.
function judgedByBaseline({ outcomes: counts, judged }) {
  const count = counts.usual_action + counts.unusual_action;
  const which = count === judged ? "These sessions make no predictions, so each call was" : `${counted(count, "call")} came from sessions that make no predictions. Each was`;
  return count > 0 && html`<p class="lead" id="by-baseline">${which} compared with its agent's <b>baseline</b>: the tools, order of calls and targets that were usual in past sessions.</p>`;
}

const state = (episode) => html`<span class="badge ${episode.alarming && "alarm"}">${episode.end ? "ended" : "open"}</span>`;

function change({ first: drift }) {
  const levels = drift.state === "started" ? ` from ${percent(drift.baseline)} to ${percent(drift.current)}` : "";
  return `${SIGNALS.name(drift.signal)} ${drift.direction}${levels}${drift.domain === null ? "" : ` in ${drift.domain}`}${drift.version ? `, with version ${drift.version}` : ""}`;
}

function episodeTable(episodes, describe, withAgent) {
  function tools({ first: drift }) {
    const named = drift.explanation?.tools.slice(0, 3).filter((tool) => tool.contribution >= 0.15);
    return named && (named.length ? joined(named.map((tool) => toolLink(tool.name, drift.agent))) : aside("no one tool"));
  }
  return table(episodes, [
    ["State", state],
    withAgent && ["Agent", (episode) => agentLink(episode.first.agent)],
    ["Change, when it was detected", describe, "medium"],
    ["Tools behind it", tools, "medium"],
    ["Since about", (episode) => moment(episode.first.since), "time"],
  ]);
}

function figureColumns(figuresOf, stated) {
  const range = (figures) => (!figures.judged ? "nothing judged" : figures.judged < site.few ? "few actions" : interval(figures.surprise_interval));
  return [
    ["Surprise rate", (item) => share(figuresOf(item).surprise_rate)],
    ["95% range", (item) => range(figuresOf(item)), "note whole"],
    ["Judged actions", (item) => number(figuresOf(item).judged), "number"],
    stated && ["Confidence", (item) => percent(figuresOf(item).mean_confidence), "number"],
    stated && ["Hit rate", (item) => percent(figuresOf(item).hit_rate), "number"],
    stated && ["Gap", (item) => gap(figuresOf(item).calibration_gap), "number"],
  ];
}

function agentTable(agents) {
  const trends = sparklines(agents.map((agent) => agent.summary.timeline));
  const [rate, ...figures] = figureColumns((agent) => agent.summary.figures, agents.some((agent) => agent.summary.figures.stated));
  const noneHigh = (agent) => aside(site.lacks_high ? "none listed" : agent.summary.figures.judged ? 0 : "n/a");
  return table(agents, [
    ["Agent", (agent) => agentLink(agent.name), "full"],
    rate,
    ["Trend", (_, index) => trends[index], "picture"],
    ...figures,
    ["High severity", (agent) => (agent.high.total ? anchor(link("sessions", { agent: agent.name }), number(agent.high.total), "badge alarm") : noneHigh(agent)), "number"],
    ["Diverges most on", ({ name, summary }) => summary.divergences.length > 0 && toolLink(summary.divergences[0].action, name)],
    ["Drift", (agent) => (agent.episodes.length ? state(agent.episodes[0]) : aside(agent.summary.figures.enough_for_drift ? "none" : "too little data"))],
  ]);
}

function divergenceColumns(countsOf) {
  function kinds(item) {
    const found = Object.entries(countsOf(item).kinds).sort((a, b) => b[1] - a[1]);
    return joined(found.map(([kind, count]) => [OUTCOMES.name(kind), found.length > 1 && html`&nbsp;(${number(count)})`]));
  }
  return [
    ["Divergences", (item) => html`<b>${number(countsOf(item).count)}</b>`, "number"],
    ["Judged uses", (item) => number(countsOf(item).of), "number"],
    ["Share", (item) => share(countsOf(item).of ? countsOf(item).count / countsOf(item).of : null)],
    ["How", kinds, "note medium"],
  ];
}

function toolTable(tools) {
  const effects = (tool) => [...new Set(tool.effects.map(([each]) => each.effect ?? "by command"))].join(" or ");
  const users = ({ summary: { agents } }) => [agentLink(agents[0].agent), agents.length > 1 && html` <span class="note whole">and others</span>`];
  return table(tools, [["Tool", (tool) => toolLink(tool.name), "full"], ["Effect", effects], ["Agents", users], ...divergenceColumns((tool) => tool.summary)]);
}

function uncheckedCalls(unchecked, withTool) {
  const draw = (items) => table(items, [
    withTool && ["Tool", (each) => toolLink(each.tool), "full"],
    ["Calls", (each) => html`<b>${number(each.calls)}</b>`, "number"],
    ["Why", (each) => sentence(each.why)],
    ["What closes it", (each) => [sentence(each.remedy), " ", configLine(each.config)], "wide"],
  ]);
  return unchecked.length > 0 && section("unchecked", "Calls that were not fully checked", folded(unchecked, 5, "tool", draw), note("A hijack that changed only what is unchecked would raise no concern."));
}

function falseFlags({ reviewed, cleared, causes }) {
  const draw = (items) => table(items, [
    ["Concern", (each) => concerns([each.concern]), "whole"],
    ["Tool", (each) => toolLink(each.tool)],
    ["False", (each) => html`<b>${number(each.cleared)}</b> of ${number(each.reviewed)}`, "number"],
    ["What would have spared one", (each) => each.cleared > 0 && [each.advice, " ", each.line && configLine(each.line)], "wide"],
  ]);
  return reviewed > 0 && section("false-flags", `False flags: ${number(cleared)} of ${number(reviewed)} reviewed`, causes.length > 0 && folded(causes, 8, "cause", draw),
    note("A flag that a review cleared counts as false. Before you change the config file, ", html`<code>divmon compare</code>`, " shows what else the change would let through."));
}

// Those of a row's signatures that a list is about. Either filter may be null.
const signedWith = (row, agent, tool) => row.signed.filter((each) => (agent === null || each.agent === agent) && (tool === null || each.tool === tool));

function sessionTable({ rows, agent, tool }) {
  const shown = rows.map((row) => ({ ...row, signed: signedWith(row, agent, tool) }));
  // The reason is one signature's, and the concerns are the whole session's.
  const found = (row) => (row.concerns.length > 0 ? html`<small>Concerns: ${concerns(row.concerns)}</small>`
    : row.failure_modes.length > 0 && html`<small>Failure modes: ${row.failure_modes.map(FAILURE_MODES.name).join(", ")}</small>`);
  return table(shown, [
    ["Severity", (row) => [severity(row.severity), row.decision && html` <span class="badge">${row.decision}</span>`], "whole"],
    ["Session", (row) => sessionLink(row.id)],
    agent === null && ["Agent", (row) => agentLink(row.signed[0]?.agent ?? row.agent)],
    ["What happened", (row) => [row.signed[0]?.reason ?? row.reason, found(row)], "wide"],
    ["Divergences", (row) => [number(sum(row.signed.map((each) => each.count))), row.partial && "+"], "number"],
    ["Latest", (row) => moment(row.ts), "time"],
  ]);
}

const queueOrder = () => `High ${site.live ? "and unreviewed " : ""}sessions come first, the latest at the top.`;

function queue(listing, title = "Sessions to look at first") {
  const { rows, total, agent, tool } = listing;
  if (!total) return section("sessions", title, empty(`No divergence has been found${site.partial ? " in the sessions that are listed here" : ""}.`));
  const all = total > rows.length && anchor(link("sessions", { agent, tool }), `List ${site.partial ? "" : "all "}${counted(total, "session")}`);
  return section("sessions", title, sessionTable(listing), note(queueOrder(), " ", all));
}

// As shares of their own total: signatures and the counts of outcomes come on different topics, and not in step.
function reasons({ reasons: commonest, signed }) {
  const rest = signed - sum(commonest.map(([, count]) => count));
  const all = rest ? [...commonest, ["other reasons", rest]] : commonest;
  return signed > 0 && section("reasons", "Why it diverged", table(all, [["Share", ([, count]) => share(count / signed)], ["Reason", ([reason]) => reason, "wide rest"]]), note("Among the signatures of the listed sessions."));
}

function outcomes(figures) {
  const found = Object.entries(figures.outcomes).filter(([, count]) => count);
  const total = sum(found.map(([, count]) => count));
  const rate = (value, range) => `${percent(value)}${range ? ` (${interval(range)})` : ""}`;
  return section("outcomes", "Outcomes", table(found, [
    ["Outcome", ([name]) => OUTCOMES.name(name), "whole full"],
    ["Count", ([, count]) => html`<b>${number(count)}</b>`, "number"],
    ["Share", ([, count]) => share(count / total)],
    ["Meaning", ([name]) => OUTCOMES.meaning(name), "note wide rest"],
  ]), figures.judged > 0 && note(`The surprise rate is ${rate(figures.surprise_rate, figures.surprise_interval)}.`,
    figures.divergence_rate !== null && ` The divergence rate, among actions that had a prediction, is ${rate(figures.divergence_rate, figures.divergence_interval)}.`));
}
