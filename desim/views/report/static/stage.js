// The network at one instant.

// As shares of a mean round: the least time that a flight is shown for, and how long a loss or a reuse lingers.
const SHORTEST_FLIGHT = 0.35;
const LINGER = 0.4;
const LOST_AT = 0.55; // how far along its link a lost message gets
const HUB_SIZE = 0.3; // of the circle of clients, for the hub that stands for all those not drawn
const MOST_NAMES = 40;
const MOST_PERCENTAGES = 8;

class Stage {
  constructor(canvas, names, shortNames, lossScale) {
    Object.assign(this, { canvas, names: [...names, "server"], shortNames: [...shortNames, "server"], lossScale });
    this.namesFit = names.every((name) => name.length <= 3);
  }

  draw(trace, t, chosen) {
    const pen = new Pen(this.canvas);
    if (trace.map) this.arrangeOnMap(pen, trace, t);
    else this.arrange(pen, trace);
    this.symbol = clamp(0.33 * this.radius, 0.2 * pen.rem, 0.38 * pen.rem);
    this.drawSides(pen, trace, t);
    const links = trace.linksAt(t);
    const alpha = clamp(90 / links.length, 0.12, 1);
    for (const [src, dst, works] of links) pen.link(...this.ends(src, dst), works, alpha);
    if (trace.others && !trace.map) {
      pen.circle(this.centre, HUB_SIZE * (this.centre[1] - this.places[0][1]), { fill: PAINT.grid });
      pen.text(`${trace.others.toLocaleString("en")} others`, this.centre, { colour: PAINT.ink, weight: 600 });
    }
    this.drawReuses(pen, trace, t);
    this.drawTransfers(pen, trace, t);
    this.drawMessages(pen, trace, t);
    this.drawNodes(pen, trace, t, chosen);
  }

  /** The node under a point of the canvas, or -1. */
  nodeAt(x, y) {
    const distances = this.places.map(([px, py]) => Math.hypot(px - x, py - y));
    const nearest = Math.min(...distances);
    return nearest <= this.radius + 6 ? distances.indexOf(nearest) : -1;
  }

  arrange(pen, trace) {
    const margin = 2.6 * pen.rem;
    const tall = Math.max(1, pen.height / 2 - margin); // The canvas has no height while the page is laid out.
    const wide = Math.min(pen.width / 2 - (this.namesFit ? margin : 2 * margin), 1.2 * tall);
    this.centre = [pen.width / 2, pen.height / 2];
    this.places = trace.layout.slice(0, trace.nodes).map(([x, y]) => [this.centre[0] + x * wide, this.centre[1] + y * tall]);
    let gap = Infinity;
    this.places.forEach(([x, y], node) => {
      for (const [u, v] of this.places.slice(0, node)) gap = Math.min(gap, Math.hypot(x - u, y - v));
    });
    this.radius = clamp(0.4 * gap, 4, 1.15 * pen.rem);
    this.outside = (node) => this.places[node].map((value, k) => this.centre[k] + HUB_SIZE * (value - this.centre[k]));
  }

  /** A map has no hub, so the clients that are not drawn are just above each node. */
  arrangeOnMap(pen, trace, t) {
    if (trace.geography?.width !== pen.width || trace.geography.height !== pen.height) {
      trace.geography = new Geography(trace.map, trace.clients, pen);
    }
    trace.geography.draw(pen);
    [this.places, this.radius] = [trace.geography.places(t), trace.geography.radius];
    this.outside = (node) => [this.places[node][0], this.places[node][1] - 4 * this.radius];
  }

  /** A link's ends at the rims of its nodes, and to one side, so that the two directions stay apart. */
  ends(src, dst) {
    const from = src === ELSEWHERE ? this.outside(dst) : this.places[src];
    const to = dst === ELSEWHERE ? this.outside(src) : this.places[dst];
    const length = Math.hypot(to[0] - from[0], to[1] - from[1]) || 1;
    const [dx, dy] = [(to[0] - from[0]) / length, (to[1] - from[1]) / length];
    const [rim, side] = [Math.min(this.radius + 2, length / 2), 0.18 * this.radius];
    return [
      [from[0] + dx * rim - dy * side, from[1] + dy * rim + dx * side],
      [to[0] - dx * rim - dy * side, to[1] - dy * rim + dx * side],
    ];
  }

  along(src, dst, share) {
    const [from, to] = this.ends(src, dst);
    return from.map((value, k) => value + (to[k] - value) * share);
  }

  /** A node on several sides has a ring for each. */
  drawSides(pen, trace, t) {
    const depths = new Map();
    for (const { nodes, number } of trace.sidesAt(t)) {
      for (const node of nodes) {
        depths.set(node, (depths.get(node) ?? 0) + 1);
        pen.side(this.places[node], this.radius * (1.2 + 0.35 * depths.get(node)), number);
      }
    }
  }

  /** Each is filled by the share of its flight that has passed. A link shows its oldest, and the rest queue behind. */
  drawTransfers(pen, trace, t) {
    const { messages } = trace;
    const oldest = new Map(trace.transfersAt(t).reverse().map((row) => [`${messages.src[row]}>${messages.dst[row]}`, row]));
    const percentages = [];
    for (const row of oldest.values()) {
      const [src, dst, outcome] = [messages.src[row], messages.dst[row], messages.outcome[row]];
      const share = (t - messages.t[row]) / (messages.end[row] - messages.t[row]);
      const done = outcome !== OUTCOME.unknown && this.along(src, dst, share);
      pen.transfer(...this.ends(src, dst), done, this.symbol, outcome === OUTCOME.late ? PAINT.late : PAINT.message);
      if (done) percentages.push([`${Math.floor(100 * share)}%`, this.along(src, dst, 0.3)]);
    }
    if (percentages.length > MOST_PERCENTAGES) return;
    for (const [words, place] of percentages) pen.text(words, place, { colour: PAINT.ink, size: 0.72 * pen.rem, halo: true });
  }

  drawMessages(pen, trace, t) {
    const { messages } = trace;
    const [shortestS, lingerS] = [SHORTEST_FLIGHT * trace.roundS, LINGER * trace.roundS];
    for (const row of trace.between(messages, t - Math.max(trace.longestFlightS, shortestS) - lingerS, t)) {
      const [src, dst, outcome] = [messages.src[row], messages.dst[row], messages.outcome[row]];
      const flightS = Math.max(messages.end[row] - messages.t[row], shortestS);
      const share = (t - messages.t[row]) / flightS;
      const [lost, long] = [outcome === OUTCOME.lost, trace.transfers.has(row)];
      if (long && t < messages.end[row]) continue;
      if (lost && share >= LOST_AT) {
        const fade = 1 - Math.max(0, (share - 1) * flightS) / lingerS;
        if (fade > 0) pen.lost(this.along(src, dst, LOST_AT), this.symbol, fade);
      } else if (share < 1 && !long) {
        const late = outcome === OUTCOME.late;
        const tail = [this.along(src, dst, Math.max(0, share - 0.12)), this.along(src, dst, share)];
        pen.line(tail, { stroke: late ? PAINT.late : PAINT.message, width: 0.6 * this.symbol, alpha: 0.35 });
        pen[late ? "late" : "message"](tail[1], this.symbol);
      }
    }
  }

  drawReuses(pen, trace, t) {
    const { reuses } = trace;
    const lingerS = LINGER * trace.roundS;
    for (const row of trace.between(reuses, t - lingerS, t)) {
      const alpha = Math.min(1, 2 * (1 - (t - reuses.t[row]) / lingerS));
      const [from, to] = this.ends(reuses.src[row], reuses.dst[row]);
      const near = 1 - Math.min(0.5, (3 * this.symbol) / Math.hypot(to[0] - from[0], to[1] - from[1]));
      pen.line([from, to], { stroke: PAINT.reused, width: 1.5, dash: [6, 4], alpha: 0.6 * alpha });
      pen.reused(this.along(reuses.src[row], reuses.dst[row], near), 0.85 * this.symbol, alpha);
    }
  }

  drawNodes(pen, trace, t, chosen) {
    const [down, radius] = [trace.downNodes(t), this.radius];
    const [leader, crownSize] = [this.places[trace.leader(t)], Math.min(0.7 * pen.rem, 1.2 * radius)];
    const crown = leader && [leader[0], leader[1] - radius - 0.7 * crownSize];
    const taken = this.places.map((place, node) =>
      node === trace.clients ? boxAround(place, 1.7 * pen.rem, 0.8 * pen.rem) : boxAround(place, radius + 2),
    );
    const labels = new Labels(pen, taken, crown && boxAround(crown, 1.2 * crownSize + 1, 0.8 * crownSize + 1));
    const inside = this.namesFit && radius >= 9;
    this.places.forEach((place, node) => {
      const [x, y] = place;
      const size = node === trace.clients ? 1.3 * pen.rem : radius;
      if (trace.liars.has(node)) pen.liar(place, size, Boolean(trace.attack(node, t)));
      if (node === chosen) pen.circle(place, radius + 4, { stroke: PAINT.ink, width: 2.5 });
      if (node === trace.clients) {
        const style = down.has(node) ? { fill: PAINT.down, dash: [3, 3] } : { fill: PAINT.ink };
        pen.box(x - 1.7 * pen.rem, y - 0.8 * pen.rem, 3.4 * pen.rem, 1.6 * pen.rem, { ...style, stroke: PAINT.ink });
        pen.text(down.has(node) ? "down" : "server", place, { colour: down.has(node) ? PAINT.ink : "#fff", weight: 600 });
        return;
      }
      const loss = down.has(node) ? undefined : trace.loss(node, t);
      const share = loss === undefined ? 0 : this.lossScale.share(loss);
      if (down.has(node)) pen.down(place, radius);
      else if (loss === undefined) pen.unmeasured(place, radius);
      else pen.circle(place, radius, { fill: lossColour(share), stroke: PAINT.ink, width: 1.3 });
      if (!inside) return;
      const [name, colour] = [this.names[node], share > 0.45 ? "#fff" : PAINT.ink];
      pen.text(name, [x, y + 1], { colour, size: radius * (name.length > 2 ? 0.75 : 0.9), weight: 600 });
    });
    if (crown) pen.leader(crown, crownSize);
    this.places.slice(0, inside ? 0 : trace.clients).forEach((place, node) => {
      const ringed = node === chosen || trace.liars.has(node) || trace.sides.some(({ nodes }) => nodes.has(node));
      const reach = radius + (ringed ? Math.max(6, 0.55 * radius) : 3);
      if (node === chosen || this.places.length <= MOST_NAMES) labels.draw(this.shortNames[node], place, reach);
    });
  }
}
