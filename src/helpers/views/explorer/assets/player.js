// One run: its three panes, and the controls that move them through time together.
import { DetailsCard } from "./details.js";
import { button, clamp, html, icon, prose, setAttribute, setText } from "./dom.js";
import { GraphPane } from "./graph.js";
import { LanesPane } from "./lanes.js";
import { SourcePane } from "./source.js";

const BEAT = 900; // milliseconds a moment, when playing; the story's own moments get more
const PLAY = "M4 2l10 6l-10 6z";
const PAUSE = "M3 2h4v12H3zM9 2h4v12H9z";
const PHASES = {
  start: "start",
  write: "write",
  optimizer: "optimizer",
  visit: "backward",
  failure: "✗ failure",
};

export class Player {
  constructor(run, rowHeights, onMove) {
    Object.assign(this, { run, onMove, index: run.key, last: run.moments.length - 1, timer: null });
    this.source = new SourcePane(run);
    this.graph = new GraphPane(run, rowHeights, (box, element) => this.select(box, element));
    this.details = new DetailsCard(run, {
      onClose: () => this.dismiss(),
      onOpen: (box) => this.graph.open(box),
      onSeek: (index) => this.seek(index),
    });
    this.slider = html("input", {
      type: "range",
      min: 0,
      max: this.last,
      "aria-label": "Moment in the run",
    });
    this.slider.addEventListener("input", () => this.seek(this.slider.valueAsNumber));
    this.slider.style.setProperty("--moments", run.moments.length);
    this.lanes = new LanesPane(
      run,
      this.slider,
      this.drawTransport(),
      (index) => this.seek(index),
      (lane, label) => this.select(lane, label),
    );
    this.jumps = run.milestones.map((milestone, place) => this.drawJump(milestone, place));
    this.story = html(
      "div",
      { class: "agc-story", role: "group", "aria-label": "Jump to" },
      this.jumps.length
        ? this.jumps
        : html("span", { class: "agc-healthy" }, "✓ Nothing goes stale in this run"),
    );
    this.top = html("div", { class: "agc-top" }, html("b", {}, run.name));
    this.phase = html("span", { class: "agc-phase" });
    this.caption = html("span", { class: "agc-sentence", "aria-live": "polite" });
    this.element = html(
      "section",
      { class: "agc-player", "aria-label": run.name, tabindex: -1 },
      this.top,
      html("div", { class: "agc-caption" }, this.phase, this.caption),
      html("div", { class: "agc-side" }, this.source.element, this.details.element),
      this.graph.element,
      this.lanes.element,
    );
    this.show(this.index);
    this.resizes = new ResizeObserver(([{ contentRect }]) => contentRect.width && this.reframe());
    this.resizes.observe(this.graph.element);
  }

  drawTransport() {
    this.playButton = button(
      "play",
      "Play (Space)",
      () => this.toggle(),
      icon(PLAY),
      html("span", {}, "Play"),
    );
    this.position = html("span", { class: "agc-position" });
    return html(
      "div",
      { class: "agc-transport" },
      this.playButton,
      button(
        "previous",
        "Previous (←)",
        () => this.seek(this.index - 1),
        icon("M11 2L4 8l7 6v-3L7.5 8L11 5z"),
      ),
      button(
        "next",
        "Next (→)",
        () => this.seek(this.index + 1),
        icon("M5 2l7 6l-7 6v-3l3.5 -3L5 5z"),
      ),
      this.position,
    );
  }

  drawJump({ name, moment, site }, place) {
    const badge = html("span", { class: "agc-badge", "data-name": name }, place + 1);
    const where = html("small", {}, site ? `line ${site.line}` : "line unseen");
    return button(`jump-${name.toLowerCase()}`, null, () => this.seek(moment), badge, name, where);
  }

  reframe() {
    this.graph.reframe();
    this.source.frame();
    this.source.show(this.index);
  }

  /** Move because the reader asked. */
  seek(index) {
    this.pause();
    this.show(index);
    this.onMove(this);
  }

  show(wanted) {
    const index = (this.index = clamp(wanted, 0, this.last));
    const moment = this.run.moments[index];
    this.graph.show(index);
    this.lanes.show(index);
    this.slider.value = index;
    this.slider.setAttribute("aria-valuetext", `${index} of ${this.last}`);
    setText(this.position, `${index}/${this.last}`);
    const place = this.run.milestones.findLastIndex((milestone) => milestone.moment === index);
    this.jumps.forEach((jump, other) => setAttribute(jump, "aria-pressed", other === place));
    setAttribute(this.caption.parentNode, "data-now", moment.kind);
    setText(this.phase, PHASES[moment.kind] ?? moment.kind);
    this.caption.replaceChildren(...prose(moment.caption));
    this.source.show(index); // last, as it measures, and so the page is laid out only once
  }

  toggle() {
    if (this.timer !== null) return this.pause();
    this.showPlaying(true);
    this.advance(this.index === this.last || this.index === this.run.key ? 0 : this.index + 1);
  }

  advance(index) {
    this.show(index);
    this.onMove(this);
    if (index === this.last || !this.element.isConnected) return this.pause();
    const matters = this.run.milestones.some(({ moment }) => moment === index);
    this.timer = setTimeout(() => this.advance(index + 1), matters ? 2.5 * BEAT : BEAT);
  }

  pause() {
    clearTimeout(this.timer);
    this.timer = null;
    this.showPlaying(false);
  }

  showPlaying(playing) {
    const word = playing ? "Pause" : "Play";
    setAttribute(this.playButton.querySelector("path"), "d", playing ? PAUSE : PLAY);
    setText(this.playButton.lastChild, word);
    for (const name of ["aria-label", "title"])
      setAttribute(this.playButton, name, `${word} (Space)`);
  }

  /** Describe a box or a lane; with null, describe nothing. */
  select(item, element) {
    this.selected?.classList.remove("agc-selected");
    this.selected = element;
    element?.classList.add("agc-selected");
    if (!item) this.details.hide();
    else if (item.marks) this.details.showLane(item);
    else this.details.showBox(item);
    this.source.point(item?.marks ? item.marks[0]?.site : item?.site);
  }

  dismiss() {
    const { selected } = this;
    if (!selected) return this.graph.close();
    this.select(null);
    selected.focus({ preventScroll: true });
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { camera } = this.graph;
    const pans = {
      ArrowLeft: [60, 0],
      ArrowRight: [-60, 0],
      ArrowUp: [0, 60],
      ArrowDown: [0, -60],
    };
    const actions = {
      ArrowLeft: () => this.seek(this.index - 1),
      ArrowRight: () => this.seek(this.index + 1),
      Home: () => this.seek(0),
      End: () => this.seek(this.last),
      Escape: () => this.dismiss(),
      "+": () => camera.zoom(1.25),
      "=": () => camera.zoom(1.25),
      "-": () => camera.zoom(0.8),
      0: () => camera.fit(),
    };
    this.run.milestones.forEach(
      ({ moment }, place) => (actions[place + 1] = () => this.seek(moment)),
    );
    if (!event.target.closest("button")) actions[" "] = () => this.toggle();
    const pan = event.shiftKey && pans[event.key];
    const action = pan ? () => camera.pan(...pan) : actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  destroy() {
    this.pause();
    this.resizes.disconnect();
  }
}
