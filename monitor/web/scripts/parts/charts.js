// The charts, as inline SVG. Positions are in percent of the plot.

import { site } from "./address.js";
import { change, empty, note, section } from "./pieces.js";
import { counted, html, moment, percent, sum } from "./text.js";

const STEPS = 60;
const STEADY = 100; // outcomes in a step, where there are enough to go round
const LONGEST_GAP = 3; // in steps of the least width; the line breaks at a longer silence
const MOST_LANES = 6;
const DAY = 86400;
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, DAY];
const CEILINGS = [0.02, 0.04, 0.08, 0.12, 0.2, 0.4, 0.6, 0.8, 1]; // each has round quarters
const QUARTERS = [0, 25, 50, 75, 100];

const rounded = (value) => Math.round(100 * value) / 100;
const rateOf = (step) => step.surprises / step.judged;
const ceilingOf = (steps) => CEILINGS.find((ceiling) => steps.every((step) => rateOf(step) <= ceiling)) ?? 1;

// The window, or else as long as the points are.
function spanOf(points) {
  const start = site.window ? site.now - site.window : points.reduce((least, { ts }) => Math.min(least, ts), Infinity);
  const end = site.window ? site.now : points.reduce((most, each) => Math.max(most, each.ts + each.seconds), 0);
  return { start, end, x: (ts) => rounded(Math.min(Math.max((100 * (ts - start)) / (end - start), 0), 100)) };
}

// Points joined into steps that hold enough outcomes for a rate to mean something, in unbroken lines.
function linesOf(points, span, most = STEPS) {
  const enough = Math.min(STEADY, sum(points.map((point) => point.count)) / 10);
  const narrowest = (span.end - span.start) / most;
  const extend = (step, next) =>
    Object.assign(step, {
      end: next.end,
      judged: step.judged + next.judged,
      surprises: step.surprises + next.surprises,
    });
  /** @type {any} */
  const lines = [];
  for (const point of points) {
    const step = {
      start: point.ts,
      end: point.ts + point.seconds,
      judged: point.count,
      surprises: Math.round(point.count * point.surprise_rate),
    };
    if (step.end <= span.start || step.start >= span.end) continue;
    const last = lines.at(-1)?.at(-1);
    if (!last || step.start - last.end > LONGEST_GAP * narrowest) lines.push([step]);
    else if (last.judged < enough || last.end - last.start < narrowest) extend(last, step);
    else lines.at(-1).push(step);
  }
  for (const line of lines) if (line.length > 1 && line.at(-1).judged < enough / 2) extend(line.at(-2), line.pop());
  return lines;
}

function pathOf(lines, span, ceiling) {
  const y = (step) => rounded(100 - (100 * rateOf(step)) / ceiling);
  const corner = (step, index) => (index ? `H${span.x(step.start)}V${y(step)}` : `M${span.x(step.start)} ${y(step)}`);
  return lines.map((line) => `${line.map(corner).join("")}H${span.x(line.at(-1).end)}`).join("");
}

function ticksOf(span) {
  const length = span.end - span.start;
  const every = TICK_SECONDS.find((seconds) => length / seconds <= 6) ?? Math.ceil(length / 5 / DAY) * DAY;
  const shown = every < 60 ? [11, 19] : length <= DAY ? [11, 16] : every < DAY ? [5, 16] : [0, 10];
  const ticks = [];
  for (let ts = Math.ceil(span.start / every) * every; ts <= span.end; ts += every)
    ticks.push(tick(span.x(ts), moment(ts).slice(...shown)));
  return ticks;
}

function bandsOf(episodes, span) {
  const within = episodes.filter(
    (episode) => episode.first.since <= span.end && (episode.end?.ts ?? span.end) >= span.start,
  );
  return within.slice(0, STEPS).map((episode) => {
    const x = Math.min(span.x(episode.first.since), 99.5);
    return { x, width: rounded(Math.max(span.x(episode.end?.ts ?? span.end) - x, 0.5)), episode };
  });
}

function gridLine(height, label, margin = 8) {
  const y = `${100 - height}%`;
  return html`<line class="grid" x2="100%" y1="${y}" y2="${y}"/>
    <text class="y" x="${-margin}" y="${y}">${label}%</text>`;
}

const tick = (x, label) => html`<text class="x" x="${x}%" y="100%" dy="22">${label}</text>`;
const strip = ({ x, width }, kind, title) =>
  html`<rect class="${kind}" x="${x}%" width="${width}%" height="100%"><title>${title}</title></rect>`;
const stretched = (path, kind) =>
  html`<svg class="${kind}" viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">
    <path class="line" d="${path}"/></svg>`;

// `lanes` holds a label and its episodes for each bar under the chart.
export function timeChart(points, lanes, oneAgent) {
  if (!points.length) return section("chart", "Surprise rate over time", empty("No action has been judged."));
  const span = spanOf(points);
  const lines = linesOf(points, span);
  const steps = lines.flat();
  const ceiling = ceilingOf(steps);
  const drawn = lanes.map(([label, episodes]) => [label, bandsOf(episodes, span)]).filter(([, bands]) => bands.length);
  const shaded =
    oneAgent || drawn.length === 1
      ? drawn.flatMap(([, bands]) => bands).filter((band) => band.episode.first.signal === "surprise_rate")
      : [];
  function hover(step) {
    const place = { x: span.x(step.start), width: rounded(span.x(step.end) - span.x(step.start)) };
    const title = `${percent(rateOf(step))}: ${step.surprises} of ${step.judged}, from ${moment(step.start)}`;
    return strip(place, "hover", title);
  }
  const lane = ([label, bands]) => html`<div class="lane">Drift ${label}
    <svg>${bands.map((band) => strip(band, null, change(band.episode)))}</svg></div>`;
  const times = `${moment(span.start)} to ${moment(span.end)}`;
  const latest = steps.length > 0 && `; latest ${percent(rateOf(steps.at(-1)))}`;
  const more = drawn.length - MOST_LANES;
  const undrawn = more > 0 ? `; those of ${counted(more, "more agent")} are not drawn` : "";
  const plot = html`<div class="plot"><svg class="chart" role="img" aria-label="Surprise rate from ${times}${latest}">
    ${shaded.map((band) => strip(band, "shade"))}
    ${QUARTERS.map((height) => gridLine(height, rounded(ceiling * height)))}${ticksOf(span)}
    ${stretched(pathOf(lines, span, ceiling))}${steps.map(hover)}
    </svg>${drawn.slice(0, MOST_LANES).map(lane)}</div>`;
  const clock = site.window ? "time of arrival" : "the agents' clocks";
  const hatching = drawn.length > 0 && ` Hatching marks drift episodes${undrawn}.`;
  return section("chart", "Surprise rate over time", plot, note(`${times} UTC, by ${clock}.`, hatching));
}

// One for each timeline, all on the same scales.
export function sparklines(timelines) {
  const span = spanOf(timelines.flat());
  const lines = timelines.map((points) => linesOf(points, span, 20));
  const ceiling = ceilingOf(lines.flat(2));
  return lines.map((each) => stretched(pathOf(each, span, ceiling), "spark"));
}

// Counts in equal times, each as a bar.
export function bars(counts) {
  const most = Math.max(...counts, 1);
  const bar = (count, index) => count > 0 && `M${index} 1v${-Math.max(rounded(count / most), 0.15)}h0.8V1z`;
  return html`<svg class="spark bars" viewBox="0 0 ${counts.length} 1" preserveAspectRatio="none" role="img"
    aria-label="From earliest to latest: ${counts.join(", ")}"><path d="${counts.map(bar)}"/></svg>`;
}

// The axes' labels lie outside the plot, where no dot can cover them.
function reliabilityChart({ reliability, stated, brier, ece }) {
  const dot = ({ mean_confidence: confidence, hit_rate: hits, count }) =>
    html`<circle cx="${rounded(100 * confidence)}%" cy="${rounded(100 - 100 * hits)}%"
      r="${rounded(2.5 + 6 * Math.sqrt(count / stated))}">
      <title>stated ${percent(confidence)}, came true ${percent(hits)}: ${counted(count, "prediction")}</title>
    </circle>`;
  const plot = html`<p class="axis">↑ came true</p><div class="plot square">
    <svg class="chart" role="img" aria-label="Stated confidence against the share of predictions that came true">
      ${QUARTERS.map((at) => [gridLine(at, at, 11), tick(at, `${at}%`)])}
      <line class="ideal" y1="100%" x2="100%"/>${reliability.filter((bin) => bin.count).map(dot)}
    </svg><p class="axis along">stated confidence →</p></div>`;
  const legend = note(
    "Below the dashed line is overconfident; a larger dot holds more predictions. ",
    `Brier score ${brier.toFixed(3)}, calibration error ${ece.toFixed(3)} (0 is best), `,
    `over ${counted(stated, "prediction")}.`,
  );
  return section("reliability", "Is stated confidence reliable?", plot, legend);
}

export function charts(figures, chart) {
  const stated = figures.stated > 0;
  return html`<div class="${stated && "pair"}" id="charts">${chart}${stated && reliabilityChart(figures)}</div>`;
}
