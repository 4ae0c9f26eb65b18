// The graph pane: boxes where Graphviz put them, restyled for each moment.
import { Camera } from "./camera.js";
import { button, html, icon, pressable, setAttribute, setText, svg } from "./dom.js";

function drawEdge({ kind, points }) {
  const [[x, y], [tipX, tipY]] = points.slice(-2);
  const angle = (Math.atan2(tipY - y, tipX - x) * 180) / Math.PI;
  return svg(
    "g",
    { class: "agc-edge", "data-kind": kind },
    svg("path", { d: `M${points[0]}C${points.slice(1, -1).join(" ")}` }),
    svg("polygon", {
      points: "0,0 -8,4 -8,-4",
      transform: `translate(${tipX} ${tipY}) rotate(${angle})`,
    }),
  );
}

function drawCluster({ kind, label, rect: [x, y, width, height] }) {
  return svg(
    "g",
    { class: "agc-cluster", "data-kind": kind },
    svg("rect", { x, y, width, height, rx: 8 }),
    svg("text", { x: x + 8, y: y + 14 }, label),
  );
}

/** Boxes are sized for Arial. Return how far text must shrink where a wider font stands in. */
function fontScale(element) {
  const [sample, widthInArial] = ["needed backward", 840];
  const context = html("canvas").getContext("2d");
  context.font = `bold 100px ${getComputedStyle(element).fontFamily}`;
  return Math.min(widthInArial / context.measureText(sample).width, 1);
}

export class GraphPane {
  constructor(run, rowHeights, onSelect) {
    Object.assign(this, { run, rowHeights, onSelect, index: run.key });
    this.world = svg("g", { class: "agc-world" });
    this.viewport = svg(
      "svg",
      { class: "agc-viewport", role: "group", "aria-label": run.alt },
      this.world,
    );
    this.camera = new Camera(this.viewport, this.world);
    this.back = button("back", null, () => this.close(), "← Whole graph");
    this.leftOut = html("span", { class: "agc-left-out" });
    this.element = html(
      "div",
      { class: "agc-graph" },
      this.viewport,
      html(
        "div",
        { class: "agc-graph-bar" },
        this.back,
        this.leftOut,
        button("zoom-out", "Zoom out (-)", () => this.camera.zoom(0.8), icon("M3 7h10v2H3z")),
        button(
          "zoom-in",
          "Zoom in (+)",
          () => this.camera.zoom(1.25),
          icon("M3 7h4V3h2v4h4v2H9v4H7V9H3z"),
        ),
        button("fit", "Fit the whole graph (0)", () => this.camera.fit(), "Fit"),
      ),
    );
    this.draw(run.graph);
  }

  draw(graph, title = "") {
    this.graph = graph;
    this.boxes = graph.boxes.map((box) => this.drawBox(box));
    this.edges = graph.edges.map(drawEdge);
    const boxes = this.boxes.map(({ element }) => element);
    this.world.replaceChildren(...graph.clusters.map(drawCluster), ...this.edges, ...boxes);
    this.back.hidden = graph === this.run.graph;
    const empty = "No graph: nothing in this run required a gradient.";
    this.leftOut.textContent = this.leftOut.title = boxes.length ? title + graph.leftOut : empty;
  }

  drawBox(box) {
    const [x, y, width, height] = box.rect;
    const element = svg("g", {
      class: "agc-box",
      "data-kind": box.kind,
      transform: `translate(${x} ${y})`,
    });
    if (box.kind === "fold")
      element.append(svg("rect", { class: "agc-paper", x: 3, y: 3, width, height, rx: 5 }));
    element.append(svg("rect", { class: "agc-paper", width, height, rx: 5 }));
    let top = 2;
    const rows = box.rows.map((row) => {
      const tall = this.rowHeights[row.style];
      const baseline = top + tall / 2 + 4;
      const right = row.left ? { x: width - 7, "text-anchor": "end" } : { x: 7 };
      const group = svg(
        "g",
        { class: "agc-row", "data-style": row.style },
        svg("rect", { x: 2, y: top, width: width - 4, height: tall }),
        svg("text", { x: 7, y: baseline }, row.left),
        svg("text", { class: "agc-right", y: baseline, ...right }),
      );
      top += tall;
      return element.appendChild(group);
    });
    element.append(svg("rect", { class: "agc-outline", width, height, rx: 5 }));
    pressable(element, () => this.onSelect(box, element));
    element.addEventListener("dblclick", () => box.inside && this.open(box));
    element.addEventListener(
      "focus",
      () => element.matches(":focus-visible") && this.camera.reveal(box.rect),
    );
    return { box, element, rows };
  }

  open(box) {
    this.opened = box;
    this.onSelect(null);
    this.draw(box.inside, `Inside “${box.rows.find((row) => row.style === "title").left}”. `);
    this.reframe();
    this.back.focus({ preventScroll: true });
  }

  close() {
    if (this.graph === this.run.graph) return;
    this.onSelect(null);
    this.draw(this.run.graph);
    this.reframe();
    this.boxes.find(({ box }) => box === this.opened).element.focus({ preventScroll: true });
  }

  reframe() {
    const { boxes, size } = this.graph;
    this.world.style.setProperty("--font-scale", fontScale(this.world));
    this.camera.reset(size, boxes.find((box) => box.fails !== null)?.rect);
    this.show(this.index);
  }

  stateOf(box, index, passStart) {
    if (box.born > index) return "unborn";
    if (box.fails !== null && box.fails <= index) return "failed";
    if (box.visits.includes(index)) return "visiting";
    if (box.runs.includes(index)) return "running";
    if (box.freed !== null && box.freed <= index) return "freed";
    return box.visits.some((visit) => passStart <= visit && visit < index) ? "visited" : "alive";
  }

  show(index) {
    this.index = index;
    const pass = this.run.spans.find(
      (s) => s.kind === "backward" && s.first <= index && index <= s.last,
    );
    let centre = null;
    for (const { box, element, rows } of this.boxes) {
      const state = this.stateOf(box, index, pass?.first ?? Infinity);
      const words = [];
      box.rows.forEach((row, place) => {
        const look = row.looks.findLast(({ moment }) => moment <= index) ?? row.looks[0];
        setAttribute(rows[place], "data-tone", look.tone);
        setText(rows[place].lastChild, look.right);
        if (look.tone !== "hidden") words.push(`${row.left} ${look.right}`.trim());
        if (look.moment === index && ["write", "alarm", "start"].includes(look.tone))
          centre = { box, firm: true };
      });
      setAttribute(element, "data-state", state);
      setAttribute(
        element,
        "aria-label",
        `${words.join("; ")} (${state === "unborn" ? "not made yet" : state})`,
      );
      if (!centre?.firm && (state === "running" || state === "visiting")) centre = { box };
    }
    this.graph.edges.forEach(({ tail, head }, place) => {
      const born = Math.max(this.graph.boxes[tail].born, this.graph.boxes[head].born);
      setAttribute(
        this.edges[place],
        "data-state",
        born > index ? "unborn" : pass ? "backward" : "alive",
      );
    });
    if (centre && this.camera.room[0]) this.camera.reveal(centre.box.rect);
  }
}
