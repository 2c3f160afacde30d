// The charts, as inline SVG. Positions are in percent of the plot.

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
const ceilingOf = (steps) => CEILINGS.find((ceiling) => steps.every((step) => rateOf(step) <= ceiling));

// The window, or else as long as the points are.
function spanOf(points) {
  const start = site.window ? site.now - site.window : Math.min(...points.map((point) => point.ts));
  const end = site.window ? site.now : Math.max(...points.map((point) => point.ts + point.seconds));
  return { start, end, x: (ts) => rounded(Math.min(Math.max((100 * (ts - start)) / (end - start), 0), 100)) };
}

// Points joined into steps that hold enough outcomes for a rate to mean something, in unbroken lines.
function linesOf(points, span, most = STEPS) {
  const enough = Math.min(STEADY, sum(points.map((point) => point.count)) / 10);
  const narrowest = (span.end - span.start) / most;
  const extend = (step, next) => Object.assign(step, { end: next.end, judged: step.judged + next.judged, surprises: step.surprises + next.surprises });
  const lines = [];
  for (const point of points) {
    const step = { start: point.ts, end: point.ts + point.seconds, judged: point.count, surprises: Math.round(point.count * point.surprise_rate) };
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
  for (let ts = Math.ceil(span.start / every) * every; ts <= span.end; ts += every) ticks.push([span.x(ts), moment(ts).slice(...shown)]);
  return ticks;
}

function bandsOf(episodes, span) {
  const within = episodes.filter((episode) => episode.first.since <= span.end && (episode.end?.ts ?? span.end) >= span.start);
  return within.slice(0, STEPS).map((episode) => {
    const x = Math.min(span.x(episode.first.since), 99.5);
    return { x, width: rounded(Math.max(span.x(episode.end?.ts ?? span.end) - x, 0.5)), episode };
  });
}

const gridLine = (height, label, margin = 8) => html`<line class="grid" x2="100%" y1="${100 - height}%" y2="${100 - height}%"/><text class="y" x="${-margin}" y="${100 - height}%">${label}%</text>`;
const tick = (x, label) => html`<text class="x" x="${x}%" y="100%" dy="18">${label}</text>`;

// `lanes` holds a label and its episodes for each bar under the chart.
function timeChart(points, lanes, oneAgent) {
  if (!points.length) return section("chart", "Surprise rate over time", empty("No action has been judged."));
  const span = spanOf(points);
  const lines = linesOf(points, span);
  const steps = lines.flat();
  const ceiling = ceilingOf(steps);
  const drawn = lanes.map(([label, episodes]) => [label, bandsOf(episodes, span)]).filter(([, bands]) => bands.length);
  const shaded = oneAgent || drawn.length === 1 ? drawn.flatMap(([, bands]) => bands).filter((band) => band.episode.first.signal === "surprise_rate") : [];
  const hover = (step) => html`<rect class="hover" x="${span.x(step.start)}%" width="${rounded(span.x(step.end) - span.x(step.start))}%" height="100%"><title>${percent(rateOf(step))}: ${step.surprises} of ${step.judged}, from ${moment(step.start)}</title></rect>`;
  const lane = ([label, bands]) => html`<div class="lane">Drift ${label}<svg>${bands.map((band) => html`<rect x="${band.x}%" width="${band.width}%" height="100%"><title>${change(band.episode)}</title></rect>`)}</svg></div>`;
  const more = drawn.length - MOST_LANES;
  return section("chart", "Surprise rate over time", html`<div class="plot">
    <svg class="chart" role="img" aria-label="Surprise rate from ${moment(span.start)} to ${moment(span.end)}${steps.length > 0 && `; latest ${percent(rateOf(steps.at(-1)))}`}">
      ${shaded.map((band) => html`<rect class="shade" x="${band.x}%" width="${band.width}%" height="100%"/>`)}
      ${QUARTERS.map((height) => gridLine(height, rounded(ceiling * height)))}${ticksOf(span).map((each) => tick(...each))}
      <svg viewBox="0 0 100 100" preserveAspectRatio="none"><path class="line" d="${pathOf(lines, span, ceiling)}"/></svg>${steps.map(hover)}
    </svg>${drawn.slice(0, MOST_LANES).map(lane)}</div>
    ${note(html`${moment(span.start)} to ${moment(span.end)} UTC, by ${site.window ? "time of arrival" : "the agents' clocks"}. ${drawn.length > 0 && `Hatching marks drift episodes${more > 0 ? `; those of ${counted(more, "more agent")} are not drawn` : ""}.`}`)}`);
}

// One for each timeline, all on the same scales.
function sparklines(timelines) {
  const span = spanOf(timelines.flat());
  const lines = timelines.map((points) => linesOf(points, span, 20));
  const ceiling = ceilingOf(lines.flat(2));
  return lines.map((each) => html`<svg class="spark" viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true"><path class="line" d="${pathOf(each, span, ceiling)}"/></svg>`);
}

// The axes' labels lie outside the plot, where no dot can cover them.
function reliabilityChart(figures) {
  const dot = (bin) => html`<circle cx="${rounded(100 * bin.mean_confidence)}%" cy="${rounded(100 - 100 * bin.hit_rate)}%" r="${rounded(2.5 + 6 * Math.sqrt(bin.count / figures.stated))}"><title>stated ${percent(bin.mean_confidence)}, came true ${percent(bin.hit_rate)}: ${counted(bin.count, "prediction")}</title></circle>`;
  return section("reliability", "Is stated confidence reliable?", html`<p class="axis">↑ came true</p><div class="plot square">
    <svg class="chart" role="img" aria-label="Reliability diagram: stated confidence against the share of predictions that came true">
      ${QUARTERS.map((at) => [gridLine(at, at, 11), html`<text class="x" x="${at}%" y="100%" dy="22">${at}%</text>`])}<line class="ideal" y1="100%" x2="100%"/>${figures.reliability.filter((bin) => bin.count).map(dot)}
    </svg><p class="axis along">stated confidence →</p></div>
    ${note(`Below the dashed line is overconfident; a larger dot holds more predictions. Brier score ${figures.brier.toFixed(3)}, calibration error ${figures.ece.toFixed(3)} (0 is best), over ${counted(figures.stated, "prediction")}.`)}`);
}

const charts = (figures, chart) => html`<div class="${figures.stated > 0 && "pair"}" id="charts">${chart}${figures.stated > 0 && reliabilityChart(figures)}</div>`;
const meter = (share) => html`<svg class="meter" aria-hidden="true"><rect class="track" width="100%" height="100%"/><rect width="${rounded(100 * (share ?? 0))}%" height="100%"/></svg>`;
