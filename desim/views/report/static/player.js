// Ties the controls to the stage and the charts.

const WALL_S_PER_ROUND = 2.5; // at a speed of 1×
const KEY_STEP_ROUNDS = 0.1;
const byId = (id) => document.getElementById(id);

class Player {
  constructor(data) {
    this.traces = data.algorithms.map((algorithm) => new Trace(algorithm, data.names.length));
    this.stage = new Stage(byId("stage"), data.names, data.shortNames, makeScale(...data.lossRange));
    this.radios = [...document.querySelectorAll("#algorithms input")];
    [this.wantedS, this.playing, this.tabbed] = [0, false, false];
    const [menu, order] = [byId("client"), new Intl.Collator("en", { numeric: true })];
    menu.prepend(...[...menu.options].slice(0, -1).sort((first, second) => order.compare(first.text, second.text)));
    this.node = Number(menu.options[0].value);

    byId("ramp").style.background = `linear-gradient(to right, ${VIRIDIS.map((colour) => `rgb(${colour})`)})`;
    byId("loss-low").textContent = formatNumber(data.lossRange[0]);
    byId("loss-high").textContent = `${formatNumber(data.lossRange[1])} or more`;
    this.listen();
    this.choose(data.opening);
  }

  /** An algorithm that ended earlier is shown at its end, and the time is kept for the next. */
  get t() {
    return Math.min(this.wantedS, this.trace.spanS);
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
    document.addEventListener("keydown", ({ key }) => (this.tabbed ||= key === "Tab"));
    document.addEventListener("pointerdown", () => (this.tabbed = false));
    new ResizeObserver(() => {
      this.drawKeys();
      this.draw();
    }).observe(byId("player"));
  }

  /** A control keeps its own keys only for someone who came to it with Tab. */
  onKey(event) {
    const { target, key } = event;
    const native = target.matches("select") || (target.matches("button") && key === " ") ||
      (target.matches("[type=radio]") && key.startsWith("Arrow"));
    if ((native && this.tabbed) || event.ctrlKey || event.metaKey || event.altKey) return;
    const stepS = this.trace.roundS * (event.shiftKey ? 1 : KEY_STEP_ROUNDS);
    const action = {
      " ": () => this.setPlaying(!this.playing),
      arrowleft: () => this.seek(this.t - stepS),
      arrowright: () => this.seek(this.t + stepS),
      home: () => this.seek(0),
      end: () => this.seek(this.trace.spanS),
      a: () => this.choose((this.traces.indexOf(this.trace) + 1) % this.traces.length),
      c: () => this.follow(Number(byId("client").options[(byId("client").selectedIndex + 1) % this.trace.nodes].value)),
      f: () => this.toggleFullscreen(),
    }[key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    // A button acts when Space is let go, and Firefox opens a menu whatever the handler says.
    if (!this.tabbed) byId("player").focus({ preventScroll: true });
    if (!event.repeat || key.startsWith("Arrow")) action();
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
    byId("colour-note").textContent = this.trace.colourNote;
    this.drawKeys();
    this.follow(this.node < this.trace.nodes ? this.node : Number(byId("client").options[0].value));
  }

  /** The key leaves out the rarer symbols where they do not occur. */
  drawKeys() {
    const { trace } = this;
    const occurs = {
      transfer: trace.transfers.size, liar: trace.liars.size, side: trace.sides.length, leader: trace.leaders.t.length,
      down: trace.downs.length, unmeasured: trace.initialLoss === null ? trace.clients : trace.clients - trace.measured.size,
    };
    for (const canvas of document.querySelectorAll(".key canvas")) {
      canvas.parentElement.hidden = occurs[canvas.dataset.symbol] === 0;
      drawKey(canvas);
    }
  }

  follow(node) {
    if (node < 0) return;
    this.node = byId("client").value = node;
    this.draw();
  }

  seek(t) {
    this.wantedS = clamp(t, 0, this.trace.spanS);
    this.draw();
  }

  setPlaying(playing) {
    this.playing = playing;
    byId("play").textContent = playing ? "Pause" : "Play";
    cancelAnimationFrame(this.frame);
    if (!playing) return;
    if (this.t >= this.trace.spanS) this.wantedS = 0;
    let before;
    const advance = (now) => {
      const wallS = Math.min((now - (before ?? now)) / 1000, 0.25); // A hidden tab gets no frames; do not leap after.
      before = now;
      const stepS = (wallS * byId("speed").value * this.trace.roundS) / WALL_S_PER_ROUND;
      if (this.t < this.trace.spanS) this.seek(this.t + stepS);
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
    const over = this.wantedS > t ? ", its end" : "";
    byId("round").textContent = (first === last ? `round ${first}` : `rounds ${first}–${last}`) + over;
    const [loss, attack, transfers] = [trace.loss(node, t), trace.attack(node, t), trace.transfersAt(t)];
    const [sending, receiving] = ["src", "dst"].map((end) => transfers.filter((row) => trace.messages[end][row] === node).length);
    const unknown = trace.measured.has(node) ? "no loss yet" : "loss not measured";
    const state = [
      `round ${trace.round(node, t)}`,
      loss === undefined ? node < trace.clients && unknown : `loss ${formatNumber(loss)}`,
      trace.liars.has(node) && (attack ? `lying (${attack.replaceAll("_", " ")})` : "a liar, truthful now"),
      trace.sidesAt(t).some(({ nodes }) => nodes.has(node)) && "cut off",
      sending && `sending ${sending}`,
      receiving && `receiving ${receiving}`,
      trace.leader(t) === node && "leader",
      down.has(node) && "down",
    ];
    byId("client-state").textContent = state.filter(Boolean).join(" · ");
  }
}

new Player(JSON.parse(byId("replay-data").textContent));
