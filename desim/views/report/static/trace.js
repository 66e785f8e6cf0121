// One algorithm's events, indexed so that the state at any time is a few binary searches away.

const OUTCOME = { delivered: 0, late: 1, lost: 2, unknown: 3 };
const ELSEWHERE = -1; // any client that is not drawn

/** How many of the ascending `times` are at or before `t`. */
function upTo(times, t) {
  let low = 0;
  let high = times.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= t) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** A value that changes at given times. */
class Steps {
  times = [];
  values = [];

  add(t, value) {
    this.times.push(t);
    this.values.push(value);
  }

  at(t) {
    return this.values[upTo(this.times, t) - 1];
  }
}

/** A Steps for each key, from columns that are in order of time. */
function stepsBy(times, keyOf, valueOf) {
  const all = new Map();
  times.forEach((t, row) => {
    const key = keyOf(row);
    if (!all.has(key)) all.set(key, new Steps());
    all.get(key).add(t, valueOf(row));
  });
  return all;
}

class Trace {
  constructor(data, clients) {
    Object.assign(this, data);
    this.clients = clients;
    this.nodes = clients + (data.server ? 1 : 0);
    this.spanS = data.endS || 1; // A run without delays takes no time, and still needs an axis.
    this.roundS = this.spanS / data.lastRound;

    const { messages, losses, rounds, switches, lies } = data;
    const endsOf = (...outcomes) =>
      Float64Array.from(messages.end.filter((_, row) => outcomes.includes(messages.outcome[row]))).sort();
    this.counted = {
      sent: messages.t,
      delivered: endsOf(OUTCOME.delivered, OUTCOME.late),
      late: endsOf(OUTCOME.late),
      lost: endsOf(OUTCOME.lost),
      reused: data.reuses.t,
    };
    this.longestFlightS = messages.t.reduce((longest, t, row) => Math.max(longest, messages.end[row] - t), 0);
    this.lossOf = stepsBy(losses.t, (row) => losses.node[row], (row) => losses.loss[row]);
    this.roundOf = stepsBy(rounds.t, (row) => rounds.node[row], (row) => rounds.round[row]);
    this.linkUp = stepsBy(switches.t, (row) => `${switches.src[row]}>${switches.dst[row]}`, (row) => switches.up[row]);
    this.attackOf = stepsBy(lies.t, (row) => lies.node[row], (row) => lies.attack[row]);
    this.sides = data.partitions.map((side, number) => ({ ...side, number, nodes: new Set(side.nodes) }));
    for (const name of ["measured", "liars", "transfers"]) this[name] = new Set(data[name]);
  }

  count(name, t) {
    return upTo(this.counted[name], t);
  }

  /** A measured client that has yet to report holds the initial model. */
  loss(node, t) {
    return this.lossOf.get(node)?.at(t) ?? (this.measured.has(node) ? (this.initialLoss ?? undefined) : undefined);
  }

  attack(node, t) {
    return this.attackOf.get(node)?.at(t);
  }

  sidesAt(t) {
    return this.sides.filter(({ startS, endS }) => startS <= t && t < endS);
  }

  /** The rows of the long transfers that are under way. */
  transfersAt(t) {
    return [...this.between(this.messages, t - this.longestFlightS, t)].filter(
      (row) => this.transfers.has(row) && t < this.messages.end[row],
    );
  }

  round(node, t) {
    return this.roundOf.get(node)?.at(t) ?? 1;
  }

  leader(t) {
    return this.leaders.node[upTo(this.leaders.t, t) - 1];
  }

  downNodes(t) {
    return new Set(this.downs.filter(([, start, end]) => start <= t && t < end).map(([node]) => node));
  }

  /** Each node's out-links in the round that it is in (or in this slot, if they follow the clock), as [src, dst, works]. */
  linksAt(t) {
    const [found, sides] = [[], this.sidesAt(t)];
    const add = (src, dst) => found.push([src, dst, this.works(src, dst, t, sides)]);
    if (this.server) {
      for (let node = 0; node < this.clients; node++) {
        add(node, this.clients);
        add(this.clients, node);
      }
      return found;
    }
    const number = (node) => (this.slotS ? Math.floor(t / this.slotS) : this.round(node, t) - 1);
    const graphOf = Array.from({ length: this.clients }, (_, node) => this.graphOfRound[number(node)]);
    for (const graph of new Set(graphOf)) {
      const [sources, targets] = this.links[graph] ?? [[], []];
      sources.forEach((src, row) => graphOf[src] === graph && add(src, targets[row]));
    }
    return found;
  }

  works(src, dst, t, sides) {
    const split = sides.some(({ nodes, oneWay }) => nodes.has(src) !== nodes.has(dst) && (nodes.has(src) || !oneWay));
    return !split && this.linkUp.get(`${src}>${dst}`)?.at(t) !== 0;
  }

  /** The rows of a table whose `t` is within the interval. */
  *between(table, from, to) {
    const last = upTo(table.t, to);
    for (let row = upTo(table.t, from - 1e-9); row < last; row++) yield row;
  }
}
