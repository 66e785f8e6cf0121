// Ties the controls to the stage and the charts.

const WALL_S_PER_ROUND = 2.5; // at a speed of 1×
const KEY_STEP_ROUNDS = 0.1;
const byId = (id) => document.getElementById(id);

class Player {
  constructor(data) {
    this.traces = data.algorithms.map((algorithm) => new Trace(algorithm, data.names.length));
    this.stage = new Stage(byId("stage"), data.names, data.shortNames, makeScale(...data.lossRange));
    this.radios = [...document.querySelectorAll("#algorithms input")];
    [this.t, this.node, this.playing] = [0, 0, false];

    byId("ramp").style.background = `linear-gradient(to right, ${VIRIDIS.map((colour) => `rgb(${colour})`)})`;
    byId("loss-low").textContent = formatNumber(data.lossRange[0]);
    byId("loss-high").textContent = `${formatNumber(data.lossRange[1])} or more`;
    this.listen();
    this.choose(data.opening);
  }

  listen() {
    byId("play").onclick = () => this.setPlaying(!this.playing);
    byId("scrub").oninput = ({ target }) => this.seek((target.value / target.max) * this.trace.spanS);
    byId("client").onchange = ({ target }) => this.follow(Number(target.value));
    byId("fullscreen").hidden = !document.fullscreenEnabled;
    byId("fullscreen").onclick = () => this.toggleFullscreen();
    this.radios.forEach((radio, index) => (radio.onchange = () => this.choose(index)));
    byId("stage").onclick = (event) => this.follow(this.stage.nodeAt(event.offsetX, event.offsetY));
    byId("stage").onmousemove = ({ target, offsetX, offsetY }) => {
      const node = this.stage.nodeAt(offsetX, offsetY);
      target.style.cursor = node < 0 ? "" : "pointer";
      target.title = this.stage.names[node] ?? "";
    };
    byId("player").tabIndex = -1; // A click anywhere in it then gives it the keys.
    byId("player").onkeydown = (event) => this.onKey(event);
    new ResizeObserver(() => {
      document.querySelectorAll(".key canvas").forEach(drawKey);
      this.draw();
    }).observe(byId("player"));
  }

  onKey(event) {
    const { target, key } = event;
    const native = target.matches("select") || (target.matches("button") && key === " ") ||
      (target.matches("[type=radio]") && key.startsWith("Arrow"));
    if (native || event.ctrlKey || event.metaKey || event.altKey) return;
    const stepS = this.trace.roundS * (event.shiftKey ? 1 : KEY_STEP_ROUNDS);
    const action = {
      " ": () => this.setPlaying(!this.playing),
      arrowleft: () => this.seek(this.t - stepS),
      arrowright: () => this.seek(this.t + stepS),
      home: () => this.seek(0),
      end: () => this.seek(this.trace.spanS),
      a: () => this.choose((this.traces.indexOf(this.trace) + 1) % this.traces.length),
      c: () => this.follow((this.node + 1) % this.trace.nodes),
      f: () => this.toggleFullscreen(),
    }[key.toLowerCase()];
    if (action) {
      event.preventDefault();
      action();
    }
  }

  toggleFullscreen() {
    if (document.fullscreenElement) document.exitFullscreen();
    else if (document.fullscreenEnabled) byId("player").requestFullscreen();
  }

  /** Switches algorithm at the same simulated time, so that two can be compared. */
  choose(index) {
    this.trace = this.traces[index];
    this.radios[index].checked = true;
    byId("scope").textContent = this.trace.scope;
    byId("scope").hidden = !this.trace.scope;
    byId("server-option").hidden = byId("server-option").disabled = !this.trace.server;
    this.t = Math.min(this.t, this.trace.spanS);
    this.follow(this.node < this.trace.nodes ? this.node : 0);
  }

  follow(node) {
    if (node < 0) return;
    this.node = byId("client").value = node;
    this.draw();
  }

  seek(t) {
    this.t = clamp(t, 0, this.trace.spanS);
    this.draw();
  }

  setPlaying(playing) {
    this.playing = playing;
    byId("play").textContent = playing ? "Pause" : "Play";
    cancelAnimationFrame(this.frame);
    if (!playing) return;
    if (this.t >= this.trace.spanS) this.t = 0;
    let before;
    const advance = (now) => {
      const wallS = Math.min((now - (before ?? now)) / 1000, 0.25); // A hidden tab gets no frames; do not leap after.
      before = now;
      this.seek(this.t + (wallS * byId("speed").value * this.trace.roundS) / WALL_S_PER_ROUND);
      if (this.t < this.trace.spanS) this.frame = requestAnimationFrame(advance);
      else this.setPlaying(false);
    };
    this.frame = requestAnimationFrame(advance);
  }

  draw() {
    const { trace, t, node } = this;
    this.stage.draw(trace, t, node);
    drawCurve(byId("curve"), trace, t);
    drawTimeline(byId("timeline"), trace, t, node);

    const time = `${t.toFixed(clamp(Math.ceil(1.5 - Math.log10(trace.roundS)), 0, 6))} s`;
    byId("time").textContent = time;
    byId("scrub").value = (t / trace.spanS) * byId("scrub").max;
    byId("scrub").setAttribute("aria-valuetext", time);
    for (const name in trace.counted) byId(`count-${name}`).textContent = trace.count(name, t).toLocaleString("en");

    const [down, everyone] = [trace.downNodes(t), [...Array(trace.clients).keys()]];
    const working = everyone.filter((client) => !down.has(client));
    const rounds = (working.length ? working : everyone).map((client) => trace.round(client, t));
    const [first, last] = [Math.min(...rounds), Math.max(...rounds)];
    byId("round").textContent = first === last ? `round ${first}` : `rounds ${first}–${last}`;
    const loss = trace.loss(node, t);
    const state = [
      `round ${trace.round(node, t)}`,
      loss !== undefined && `loss ${formatNumber(loss)}`,
      trace.leader(t) === node && "leader",
      down.has(node) && "down",
    ];
    byId("client-state").textContent = state.filter(Boolean).join(" · ");
  }
}

new Player(JSON.parse(byId("replay-data").textContent));
