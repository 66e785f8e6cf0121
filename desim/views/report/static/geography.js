// Nodes at their places: sites on a grid of degrees, or devices that move about a field.

const SPREADING_STEPS = 120;

/** Where a path is at time `t`. Between two waypoints it goes straight, at one speed. */
function placeOnPath({ t: times, x, y }, t) {
  const from = Math.max(0, upTo(times, t) - 1);
  const to = Math.min(from + 1, times.length - 1);
  const share = clamp((t - times[from]) / (times[to] - times[from] || 1), 0, 1);
  return [x[from] + (x[to] - x[from]) * share, y[from] + (y[to] - y[from]) * share];
}

/** The points, pushed until they are `gap` apart, within a box. */
function spreadOut(points, gap, [left, top, right, bottom]) {
  // Points that coincide need a direction to part in.
  const places = points.map(([x, y], node) => [x + 0.01 * Math.cos(2.4 * node), y + 0.01 * Math.sin(2.4 * node)]);
  for (let step = 0; step < SPREADING_STEPS; step++) {
    places.forEach((place, node) => {
      for (const other of places.slice(0, node)) {
        const offset = [place[0] - other[0], place[1] - other[1]];
        const distance = Math.hypot(...offset) || gap;
        if (distance >= gap) continue;
        offset.forEach((length, k) => {
          const push = (0.25 * length * (gap - distance)) / distance;
          place[k] += push;
          other[k] -= push;
        });
      }
      places[node] = [clamp(place[0], left, right), clamp(place[1], top, bottom)];
    });
  }
  return places;
}

/** One algorithm's map, fitted to a canvas of one size. */
class Geography {
  constructor({ moving, paths }, clients, pen) {
    Object.assign(this, { moving, paths, clients, width: pen.width, height: pen.height });
    this.unplaced = [...paths.keys()].filter((node) => !paths[node] && node < clients);
    this.radius = clamp(0.11 * Math.sqrt((pen.width * pen.height) / paths.length), 4, 0.8 * pen.rem);
    const margin = this.radius + 1.6 * pen.rem;
    this.bottom = pen.height - (this.unplaced.length ? 2 * margin : 0);

    const [xs, ys] = ["x", "y"].map((axis) => paths.flatMap((path) => path?.[axis] ?? []).sort((a, b) => a - b));
    this.middle = [(xs[0] + xs.at(-1)) / 2, (ys[0] + ys.at(-1)) / 2];
    const narrowing = moving ? 1 : Math.max(0.2, Math.cos((this.middle[1] * Math.PI) / 180));
    const [spanX, spanY] = [xs.at(-1) - xs[0], ys.at(-1) - ys[0]];
    const fits = [(pen.width - 2 * margin) / (spanX * narrowing), (this.bottom - 2 * margin) / spanY];
    const scale = spanX || spanY ? Math.min(...fits) : 10;
    // Sites all round the world would be a thin strip, so a globe may be stretched from north to south.
    const stretch = moving || spanX < 90 ? 1 : Math.min(2, fits[1] / scale);
    this.scales = [scale * narrowing, -scale * stretch];

    if (!moving) {
      const edge = this.radius + 4;
      this.fixed = spreadOut(this.truePlaces(0), 2.5 * this.radius, [edge, edge, pen.width - edge, pen.height - edge]);
    }
  }

  project(point) {
    const centre = [this.width / 2, this.bottom / 2];
    return point.map((value, k) => centre[k] + (value - this.middle[k]) * this.scales[k]);
  }

  /** A server without a place is in the middle, and such clients are in a row below the map. */
  truePlaces(t) {
    return this.paths.map((path, node) => {
      if (path) return this.project(placeOnPath(path, t));
      if (node === this.clients) return this.project(this.middle);
      return [(this.width * (this.unplaced.indexOf(node) + 1)) / (this.unplaced.length + 1), (this.bottom + this.height) / 2];
    });
  }

  places(t) {
    return this.fixed ?? this.truePlaces(t);
  }

  tickText(value, axis) {
    if (this.moving) return `${formatNumber(value, 6)} m`;
    const degrees = axis ? value : ((value + 540) % 360) - 180;
    const letter = degrees % 180 ? ["EW", "NS"][axis][Number(degrees < 0)] : "";
    return `${formatNumber(Math.abs(degrees), 8)}°${letter}`;
  }

  draw(pen) {
    const size = 0.68 * pen.rem;
    [this.width, this.bottom].forEach((extent, axis) => {
      const reach = Math.abs((extent / 2 - 1.4 * pen.rem) / this.scales[axis]);
      for (const tick of roundTicks(this.middle[axis] - reach, this.middle[axis] + reach, extent / (3.6 * pen.rem))) {
        if (axis && !this.moving && Math.abs(tick) > 90) continue;
        const at = this.project([tick, tick])[axis];
        pen.line(axis ? [[0, at], [this.width, at]] : [[at, 0], [at, this.bottom]], { stroke: PAINT.grid });
        const place = axis ? [3, at - 0.6 * size] : [at, this.bottom - 0.7 * size];
        pen.text(this.tickText(tick, axis), place, { size, align: axis ? "left" : "center" });
      }
    });
    if (this.unplaced.length) {
      pen.box(0, this.bottom, this.width, this.height - this.bottom, { fill: PAINT.grid, alpha: 0.6 });
      pen.text("without coordinates", [3, this.bottom + size], { size, align: "left" });
    }
    if (this.moving) return;
    this.truePlaces(0).forEach((place, node) => {
      if (!this.paths[node]) return;
      pen.line([place, this.fixed[node]], { stroke: PAINT.muted });
      pen.circle(place, 2, { fill: PAINT.muted });
    });
  }
}
