// The loss curve that serves as the scrubber, and one client's timeline.

const MARGIN_REM = { left: 5, right: 1, top: 0.6, bottom: 1.5 }; // replay.css places the slider by the same margins
const TIMELINE_ROUNDS = 8;
const LANES = ["computing", "timed out", "sent", "received", "reused"];

/** The plot area of a chart over the interval, with its time axis drawn. */
function timeAxis(pen, fromS, toS) {
  const [left, right] = [MARGIN_REM.left * pen.rem, pen.width - MARGIN_REM.right * pen.rem];
  const [top, bottom] = [MARGIN_REM.top * pen.rem, pen.height - MARGIN_REM.bottom * pen.rem];
  const x = (t) => left + ((t - fromS) / (toS - fromS)) * (right - left);
  for (const tick of roundTicks(fromS, toS, Math.max(2, (right - left) / (4.5 * pen.rem)))) {
    pen.line([[x(tick), top], [x(tick), bottom]], { stroke: PAINT.grid });
    pen.text(`${tick} s`, [x(tick), bottom + 0.85 * pen.rem]);
  }
  const cursor = (t) => pen.line([[x(t), top - 4], [x(t), bottom + 2]], { stroke: PAINT.ink, width: 2 });
  return { left, right, top, bottom, x, cursor };
}

/** The run's loss, and the range of the clients that are up, at even steps of time. */
function lossCurve(trace) {
  return trace.results.flatMap((result, point) => {
    const t = (trace.spanS * point) / (trace.results.length - 1);
    const down = trace.downNodes(t);
    const losses = [...trace.lossOf].filter(([node]) => !down.has(node)).map(([, steps]) => steps.at(t) ?? result);
    return result === null ? [] : { t, result, low: Math.min(result, ...losses), high: Math.max(result, ...losses) };
  });
}

function drawCurve(canvas, trace, t) {
  const pen = new Pen(canvas);
  const { left, right, top, bottom, x, cursor } = timeAxis(pen, 0, trace.spanS);
  const curve = (trace.curve ??= lossCurve(trace));
  if (curve.length) {
    const scale = makeScale(Math.min(...curve.map((p) => p.low)), Math.max(...curve.map((p) => p.high)));
    const y = (loss) => bottom - scale.share(loss) * (bottom - top);
    for (const tick of scale.ticks(6)) {
      pen.line([[left, y(tick)], [right, y(tick)]], { stroke: PAINT.grid });
      pen.text(formatNumber(tick, 6), [left - 0.5 * pen.rem, y(tick)], { align: "right" });
    }
    const path = (points, key) => points.map((point) => [x(point.t), y(point[key])]);
    pen.polygon([...path(curve, "high"), ...path(curve, "low").reverse()], { fill: trace.colour, alpha: 0.16 });
    pen.line(path(curve, "result"), { stroke: trace.colour, width: 1.5, alpha: 0.8 });
    const past = path(curve.filter((point) => point.t <= t), "result");
    pen.line(past, { stroke: trace.colour, width: 3.5 });
  } else {
    pen.text("No loss was measured here", [(left + right) / 2, (top + bottom) / 2]);
  }
  cursor(t);
  pen.circle([x(t), bottom], 0.42 * pen.rem, { fill: PAINT.ink, stroke: "#fff", width: 2 });
}

function drawTimeline(canvas, trace, t, node) {
  const pen = new Pen(canvas);
  const widthS = Math.min(trace.spanS, TIMELINE_ROUNDS * trace.roundS);
  const fromS = clamp(t - 0.7 * widthS, 0, trace.spanS - widthS);
  const toS = fromS + widthS;
  const { left, right, top, bottom, x, cursor } = timeAxis(pen, fromS, toS);
  const laneHeight = (bottom - top) / LANES.length;
  const y = (lane) => top + (LANES.indexOf(lane) + 0.5) * laneHeight;
  for (const lane of LANES) pen.text(lane, [left - 0.5 * pen.rem, y(lane)], { align: "right" });
  const size = 0.24 * pen.rem;
  const band = (startS, endS, upper, height, style) => {
    const [start, end] = [Math.max(x(startS), left), Math.min(x(endS), right)];
    if (end >= start) pen.box(start, upper, Math.max(end - start, 1), height, style);
    return end - start > 3 * pen.rem ? (start + end) / 2 : undefined;
  };

  const { spans, messages, reuses } = trace;
  for (const [who, startS, endS] of trace.downs) {
    const middle = who === node && band(startS, endS, top, bottom - top, { fill: PAINT.down, alpha: 0.7 });
    if (middle) pen.text("down", [middle, y("timed out")]);
  }
  for (const row of trace.between(spans, fromS, Infinity)) {
    if (spans.node[row] !== node) continue;
    const [lane, fill] = spans.computing[row] ? ["computing", "#33445c"] : ["timed out", "#aab6c8"];
    band(spans.t[row] - spans.duration[row], spans.t[row], y(lane) - 0.3 * laneHeight, 0.6 * laneHeight, { fill });
  }
  // Marks at one instant would hide each other, so each peer has a height of its own within the lane.
  const height = (lane, peer) => y(lane) + ((peer + 3) % 3 - 1) * 0.25 * laneHeight;
  const mark = (symbol, lane, timeS, peer) => {
    if (timeS >= fromS && timeS <= toS) pen[symbol]([x(timeS), height(lane, peer)], size);
  };
  for (const row of trace.between(messages, fromS - trace.longestFlightS, toS)) {
    const symbol = ["message", "late", "lost"][messages.outcome[row]];
    if (trace.transfers.has(row) && [messages.src[row], messages.dst[row]].includes(node)) {
      const [lane, peer] = messages.src[row] === node ? ["sent", messages.dst[row]] : ["received", messages.src[row]];
      band(messages.t[row], messages.end[row], height(lane, peer) - size / 2, size, { fill: PAINT.message, alpha: 0.3 });
    }
    if (messages.src[row] === node) mark("message", "sent", messages.t[row], messages.dst[row]);
    if (messages.dst[row] === node && symbol) mark(symbol, "received", messages.end[row], messages.src[row]);
  }
  for (const row of trace.between(reuses, fromS, toS)) {
    if (reuses.dst[row] === node) mark("reused", "reused", reuses.t[row], reuses.src[row]);
  }
  cursor(t);
}
