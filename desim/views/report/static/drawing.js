// Colours, scales and symbols that the stage, the charts and the key share.
// Every symbol has a shape of its own, so none depends on colour alone.

const PAINT = {
  ink: "#1b2430", muted: "#525d6b", grid: "#e3e7ec", link: "#aab4c2", unmeasured: "#ffffff", down: "#d3d8df",
  message: "#0072b2", late: "#b4558a", lost: "#d55e00", reused: "#00805e", liar: "#a3122a",
};
const SIDE_COLOURS = ["#e69f00", "#56b4e9", "#cc79a7", "#009e73"];
const VIRIDIS = [[253, 231, 37], [122, 209, 81], [34, 168, 132], [42, 120, 142], [65, 68, 135], [68, 1, 84]];
const LOG_RATIO = 5; // Losses that span more than this factor are spread out logarithmically.

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const remPx = () => parseFloat(getComputedStyle(document.documentElement).fontSize);

function formatNumber(value, digits = 3) {
  const plain = value === 0 || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e6);
  return plain ? Number(value.toPrecision(digits)).toLocaleString("en", { maximumFractionDigits: 5 }) : value.toExponential(1);
}

/** The multiples, within the interval, of the smallest round step that gives at most `most` steps. */
function roundTicks(low, high, most) {
  const rough = (high - low) / most;
  if (!(rough > 1e-9 * Math.abs(high))) return [low];
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, k) => Number(((first + k) * step).toPrecision(12)));
}

function logTicks(low, high, most) {
  const powers = roundTicks(Math.log10(low), Math.log10(high), most).filter(Number.isInteger);
  if (high > 100 * low) return powers.map((power) => 10 ** power);
  const decade = 10 ** Math.floor(Math.log10(low));
  return [1, 2, 5, 10, 20, 50, 100, 200, 500].map((factor) => factor * decade).filter((tick) => low <= tick && tick <= high);
}

/** Maps low..high to 0..1. */
function makeScale(low, high) {
  const log = low > 0 && high > LOG_RATIO * low;
  const forward = log ? Math.log : Number;
  const [start, span] = [forward(low), forward(high) - forward(low) || 1];
  return {
    share: (value) => (log && value <= 0 ? 0 : clamp((forward(value) - start) / span, 0, 1)),
    ticks: (most) => (log ? logTicks : roundTicks)(low, high, most),
  };
}

/** Light for a low loss and dark for a high one. */
function lossColour(share) {
  const place = share * (VIRIDIS.length - 1);
  const index = Math.min(Math.floor(place), VIRIDIS.length - 2);
  const mixed = VIRIDIS[index].map((channel, k) => channel + (VIRIDIS[index + 1][k] - channel) * (place - index));
  return `rgb(${mixed.map(Math.round)})`;
}

/** A cleared canvas at the screen's resolution, drawn on in CSS pixels. */
class Pen {
  constructor(canvas) {
    [this.width, this.height, this.rem] = [canvas.clientWidth, canvas.clientHeight, remPx()];
    canvas.width = Math.round(this.width * devicePixelRatio);
    canvas.height = Math.round(this.height * devicePixelRatio);
    this.family = getComputedStyle(canvas).fontFamily;
    this.context = canvas.getContext("2d");
    this.context.scale(devicePixelRatio, devicePixelRatio);
    this.context.lineJoin = "round";
  }

  /** Paints the path that `trace` makes. */
  paint(trace, { fill, stroke, width = 1, dash = [], alpha = 1 }) {
    const context = this.context;
    context.beginPath();
    trace(context);
    context.globalAlpha = alpha;
    context.setLineDash(dash);
    Object.assign(context, { fillStyle: fill, strokeStyle: stroke, lineWidth: width });
    if (fill) context.fill();
    if (stroke) context.stroke();
    context.globalAlpha = 1;
  }

  line(points, style) {
    this.paint((context) => points.forEach(([x, y]) => context.lineTo(x, y)), style);
  }

  polygon(points, style) {
    this.line([...points, ...points.slice(0, 2)], style);
  }

  circle([x, y], radius, style) {
    this.paint((context) => context.arc(x, y, radius, 0, 2 * Math.PI), style);
  }

  box(x, y, width, height, style) {
    this.paint((context) => context.rect(x, y, width, height), style);
  }

  text(words, [x, y], { colour = PAINT.muted, align = "center", size = 0.82 * this.rem, weight = 400, halo } = {}) {
    const context = this.context;
    Object.assign(context, { font: `${weight} ${size}px ${this.family}`, textAlign: align, textBaseline: "middle" });
    if (halo) {
      context.setLineDash([]);
      Object.assign(context, { strokeStyle: "#fff", lineWidth: 4 }).strokeText(words, x, y);
    }
    Object.assign(context, { fillStyle: colour }).fillText(words, x, y);
  }

  textWidth(words, size) {
    this.context.font = `400 ${size}px ${this.family}`;
    return this.context.measureText(words).width;
  }

  arrow(from, to, head, style) {
    const angle = Math.atan2(to[1] - from[1], to[0] - from[0]);
    const back = (turn) => [to[0] - head * Math.cos(angle + turn), to[1] - head * Math.sin(angle + turn)];
    this.line([from, back(0)], style);
    this.polygon([to, back(0.38), back(-0.38)], { fill: style.stroke, alpha: style.alpha });
  }

  message(place, size) {
    this.circle(place, size, { fill: PAINT.message, stroke: "#fff", width: size / 4 });
  }

  late([x, y], size) {
    const r = 1.35 * size;
    this.polygon([[x, y - r], [x + r, y], [x, y + r], [x - r, y]], { fill: PAINT.late, stroke: "#fff", width: size / 4 });
  }

  lost([x, y], size, alpha = 1) {
    for (const sign of [1, -1]) {
      const ends = [[x - size, y - sign * size], [x + size, y + sign * size]];
      this.line(ends, { stroke: PAINT.lost, width: 0.6 * size, alpha });
    }
  }

  reused([x, y], size, alpha = 1) {
    this.box(x - size, y - size, 2 * size, 2 * size, { fill: "#fff", stroke: PAINT.reused, width: 0.45 * size, alpha });
  }

  leader([x, y], size) {
    const crown = [[-1, 0.6], [-1.2, -0.55], [-0.5, 0], [0, -0.8], [0.5, 0], [1.2, -0.55], [1, 0.6]];
    this.polygon(crown.map(([dx, dy]) => [x + dx * size, y + dy * size]), { fill: "#f5b800", stroke: PAINT.ink, width: 1.3 });
  }

  down([x, y], size) {
    this.circle([x, y], size, { fill: PAINT.down, stroke: PAINT.muted, width: 1.5, dash: [3, 3] });
    this.line([[x - 0.7 * size, y + 0.7 * size], [x + 0.7 * size, y - 0.7 * size]], { stroke: PAINT.muted, width: 1.5 });
  }

  unmeasured(place, size) {
    this.circle(place, size, { fill: PAINT.unmeasured, stroke: PAINT.ink, width: 1.3 });
  }

  /** A star behind the node. It has its points only while the node lies. */
  liar([x, y], size, lying = true) {
    const points = Array.from({ length: 16 }, (_, k) => {
      const [reach, angle] = [size + (k % 2 ? 1 : Math.max(4, 0.5 * size)), (k * Math.PI) / 8];
      return [x + reach * Math.sin(angle), y - reach * Math.cos(angle)];
    });
    if (lying) this.polygon(points, { fill: PAINT.liar });
    else this.circle([x, y], size + 2.5, { fill: PAINT.liar });
  }

  /** A patch behind a node that is cut off. Each side has a colour and a dash of its own. */
  side(place, size, number = 0) {
    const colour = SIDE_COLOURS[number % SIDE_COLOURS.length];
    this.circle(place, size, { fill: colour, alpha: 0.25 });
    this.circle(place, size, { stroke: colour, width: 2, dash: [[], [6, 3], [2, 2]][number % 3] });
  }

  /** A bar that fills its link. `done` is the point that it has reached, if that is known. */
  transfer(from, to, done, size, colour = PAINT.message) {
    this.line([from, to], { stroke: colour, width: size, alpha: 0.15 });
    if (done) this.line([from, done], { stroke: colour, width: size, alpha: 0.75 });
  }

  link(from, to, works, alpha = 1) {
    const style = works ? { stroke: PAINT.link } : { stroke: PAINT.lost, dash: [2, 4] };
    this.arrow(from, to, 0.5 * this.rem, { ...style, width: 0.09 * this.rem, alpha });
  }
}

function drawKey(canvas) {
  const pen = new Pen(canvas);
  const [symbol, y] = [canvas.dataset.symbol, pen.height / 2];
  if (symbol === "link" || symbol === "broken") pen.link([0, y], [pen.width - 4, y], symbol === "link");
  else if (symbol === "transfer") pen.transfer([0, y], [pen.width - 4, y], [0.55 * pen.width, y], 0.4 * pen.rem);
  else pen[symbol]([pen.width / 2, y], pen.rem * (["message", "late", "lost", "reused"].includes(symbol) ? 0.34 : 0.52));
  if (symbol === "liar") pen.unmeasured([pen.width / 2, y], 0.45 * pen.rem);
}
