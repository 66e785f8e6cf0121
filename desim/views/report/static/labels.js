// Names beside their nodes, each where it covers least. A box is [left, top, right, bottom].

const LABEL_SIDES = [[0, 1], [0, -1], [1, 0], [-1, 0], [1, 1], [-1, 1], [1, -1], [-1, -1]];

const boxAround = ([x, y], halfWidth, halfHeight = halfWidth) => [x - halfWidth, y - halfHeight, x + halfWidth, y + halfHeight];

function overlap(a, b) {
  const shared = (k) => Math.max(0, Math.min(a[k + 2], b[k + 2]) - Math.max(a[k], b[k]));
  return shared(0) * shared(1);
}

class Labels {
  /** They keep off the `taken` boxes where they can, and off the `crown` always. */
  constructor(pen, taken, crown) {
    Object.assign(this, { pen, taken, crown, size: 0.76 * pen.rem });
  }

  /** `reach` is the node's radius. Sides that face away from the middle come first. */
  draw(name, [x, y], reach) {
    const { pen, size } = this;
    const half = [pen.textWidth(name, size) / 2 + 1, 0.62 * size];
    const outward = Math.atan2(y - pen.height / 2 + 1, x - pen.width / 2);
    const choices = LABEL_SIDES.map(([dx, dy]) => {
      const near = dx && dy ? 0.8 : 1;
      const place = [
        clamp(x + dx * (near * reach + half[0]), half[0], pen.width - half[0]),
        clamp(y + dy * (near * reach + half[1]), half[1], pen.height - half[1]),
      ];
      const box = boxAround(place, ...half);
      const covered = this.taken.reduce((sum, other) => sum + overlap(box, other), 0);
      const crowned = this.crown && overlap(box, this.crown) ? Infinity : 0;
      return { place, box, cost: covered + crowned - Math.cos(Math.atan2(dy, dx) - outward) + (dx && dy ? 0.3 : 0) };
    });
    const best = choices.reduce((first, second) => (second.cost < first.cost ? second : first));
    this.taken.push(best.box);
    pen.text(name, best.place, { colour: PAINT.ink, size, halo: true });
  }
}
