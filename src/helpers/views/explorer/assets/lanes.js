// The lanes pane: one version counter a lane, on the slider's own axis.
import { html, pressable, setText, svg } from "./dom.js";

const SYMBOLS = {
  save: "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0 -9 0",
  write: "M0 -6.5L6 4.5H-6z",
  use: "M0 -5L5 0L0 5L-5 0z",
  failure: "M-7 -4L-4 -7L0 -3L4 -7L7 -4L3 0L7 4L4 7L0 3L-4 7L-7 4L-3 0z",
};
const MEANINGS = {
  save: "saved",
  write: "overwritten",
  use: "used by backward",
  failure: "goes wrong",
};

function drawSymbol(kind) {
  const shape = svg("path", { d: SYMBOLS[kind] });
  return svg(
    "svg",
    { class: "agc-symbol", "data-kind": kind, viewBox: "-8 -8 16 16", "aria-hidden": "true" },
    shape,
  );
}

export class LanesPane {
  /** `slider` is placed over the lanes, so that its thumb stands above the cursor. */
  constructor(run, slider, transport, onSeek, onSelect) {
    Object.assign(this, { run, onSeek, onSelect, count: run.moments.length, versions: [] });
    this.cursor = html("div", { class: "agc-cursor" });
    const axis = this.scrubbable(
      html("div", { class: "agc-track agc-axis", "aria-hidden": "true" }),
    );
    for (const span of run.spans) {
      // Where it is narrow, "step 12" drops its first word.
      const [word, ...rest] = ({ optimizer: "step()", skip: "⋯" }[span.kind] ?? span.label).split(
        /(?= )/,
      );
      const element = html(
        "div",
        { class: "agc-span", "data-kind": span.kind, title: span.label },
        html("span", {}, word),
        rest,
      );
      axis.append(this.stretch(element, span.first - 0.5, span.last + 0.5));
    }
    const key = Object.entries(MEANINGS).map(([kind, text]) =>
      html("span", {}, drawSymbol(kind), text),
    );
    this.element = html(
      "div",
      { class: "agc-lanes", role: "group", "aria-label": "Version counters over time" },
      html(
        "div",
        { class: "agc-lane agc-head" },
        transport,
        html("div", { class: "agc-time" }, slider, axis),
      ),
      html(
        "div",
        { class: "agc-lane-list" },
        html(
          "div",
          { class: "agc-lane-stack" },
          run.lanes.map((lane) => this.drawLane(lane)),
          html("div", { class: "agc-overlay" }, this.cursor),
        ),
      ),
      html("div", { class: "agc-key" }, key, html("span", { class: "agc-others" }, run.otherLanes)),
    );
  }

  percent(moment) {
    return (100 * (moment + 0.5)) / this.count;
  }

  stretch(element, first, last) {
    element.style.left = `${this.percent(first)}%`;
    element.style.width = `${this.percent(last) - this.percent(first)}%`;
    return element;
  }

  drawLane(lane) {
    const version = html("span", { class: "agc-version" });
    this.versions.push(version);
    const names = [`${lane.name} ${lane.shape}`, ...lane.aliases].join(", also ");
    const aliases =
      lane.aliases.length > 0 &&
      html("span", { class: "agc-aliases" }, `= ${lane.aliases.join(", ")}`);
    const name = html(
      "span",
      { class: "agc-names" },
      html("span", { class: "agc-name" }, html("bdi", {}, lane.shortName)),
      aliases,
    );
    const label = html("div", { class: "agc-label", title: names }, name, version);
    pressable(label, () => this.onSelect(lane, label));
    const track = this.scrubbable(html("div", { class: "agc-track", "aria-hidden": "true" }));
    track.addEventListener(
      "click",
      (event) => event.target.closest(".agc-mark") && this.onSelect(lane, label),
    );
    for (const [first, last] of lane.held)
      track.append(this.stretch(html("div", { class: "agc-held" }), first, last));
    if (lane.harm) track.append(this.stretch(html("div", { class: "agc-harm" }), ...lane.harm));
    const labelled = this.roomyLabels(lane.marks);
    for (const mark of lane.marks) {
      const text = labelled.includes(mark) && html("span", {}, mark.label);
      const element = html(
        "div",
        { class: "agc-mark", title: mark.text },
        drawSymbol(mark.kind),
        text,
      );
      element.style.left = `${this.percent(mark.moment + mark.nudge)}%`;
      track.append(element);
    }
    return html("div", { class: "agc-lane" }, label, track);
  }

  /** Choose labels that do not collide, the longest first, as they stand for the most writes. */
  roomyLabels(marks) {
    const start = (mark) => this.percent(mark.moment);
    const end = (mark) => start(mark) + 1.6 * mark.label.length;
    const chosen = [];
    for (const mark of marks
      .filter(({ label }) => label)
      .sort((a, b) => b.label.length - a.label.length)) {
      if (chosen.every((other) => end(other) <= start(mark) || end(mark) <= start(other)))
        chosen.push(mark);
    }
    return chosen;
  }

  scrubbable(track) {
    const seek = (event) => {
      const { left, width } = track.getBoundingClientRect();
      this.onSeek(Math.floor(((event.clientX - left) / width) * this.count));
    };
    track.addEventListener("pointerdown", (event) => event.button || seek(event));
    track.addEventListener("pointermove", (event) => {
      if (event.buttons !== 1) return;
      track.setPointerCapture(event.pointerId);
      seek(event);
    });
    return track;
  }

  show(index) {
    this.cursor.style.left = `${this.percent(index)}%`;
    this.run.lanes.forEach((lane, place) => {
      const write = lane.marks.findLast((mark) => mark.kind === "write" && mark.moment <= index);
      const harmed = lane.harm !== null && lane.harm[0] <= index && index <= lane.harm[1];
      setText(
        this.versions[place],
        `${harmed ? "✗ " : ""}v${write?.version ?? lane.first_version}`,
      );
      this.versions[place].classList.toggle("agc-harmed", harmed);
    });
  }
}
