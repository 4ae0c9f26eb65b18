// The whole explorer: one player a run, shown one at a time or two side by side.
import { LEGIBLE } from "./camera.js";
import { button, html, icon, setAttribute } from "./dom.js";
import { Player } from "./player.js";

const SHORTCUTS =
  "← → step · Home, End · Space play · 1 2 3 jump · Tab, Enter inspect a box or lane · Esc close · " +
  "drag or Shift+arrows pan · Ctrl+wheel or + − zoom · 0 fit";

class Explorer {
  constructor(replay) {
    Object.assign(this, { replay, current: 0, other: 1, comparing: false });
    this.players = replay.runs.map(
      (run) => new Player(run, replay.rowHeights, (moved) => this.follow(moved)),
    );
    this.tabs = replay.runs.map((run, place) => {
      const verdict = html(
        "span",
        { class: run.failed ? "agc-bad" : "agc-good" },
        run.failed ? "✗" : "✓",
      );
      return button("run", null, () => this.choose(place), verdict, run.name);
    });
    this.compare = button("compare", null, () => this.toggleComparing(), "Side by side");
    const tabs = html(
      "div",
      { class: "agc-tabs", role: "group", "aria-label": "Run" },
      this.tabs,
      this.compare,
    );
    this.choices = html("div", { class: "agc-choices" }, this.tabs.length > 1 && tabs);
    const help = html("p", { class: "agc-help", hidden: "" }, SHORTCUTS);
    const toggleHelp = ({ currentTarget }) => {
      help.hidden = !help.hidden;
      currentTarget.setAttribute("aria-expanded", !help.hidden);
    };
    const corners = icon("M2 2h5v2H4v3H2zM9 2h5v5h-2V4H9zM2 9h2v3h3v2H2zM12 9h2v5H9v-2h3z");
    this.element = html(
      "div",
      {
        class: "agc-explorer",
        role: "region",
        "aria-label": "Autograd explorer",
        // JupyterLab would take these keys for itself.
        "data-lm-suppress-shortcuts": "true",
        onkeydown: (event) => this.press(event),
      },
      html(
        "div",
        { class: "agc-bar" },
        this.choices,
        button("help", "Keyboard and mouse", toggleHelp, "?"),
        document.fullscreenEnabled &&
          button("fullscreen", "Full screen", () => this.toggleFullScreen(), corners),
      ),
      help,
      html(
        "div",
        { class: "agc-players" },
        this.players.map((player) => player.element),
      ),
    );
    // The stylesheet makes room for the largest graph, so that no tab moves the panes.
    ["--graph-width", "--graph-height"].forEach((name, axis) => {
      const largest = Math.max(...replay.runs.map((run) => run.graph.size[axis]));
      this.element.style.setProperty(name, `${Math.ceil(largest * LEGIBLE)}px`);
    });
    // An opened notebook has a still of this explorer; where this one works, that one is noise.
    if (replay.id)
      this.element.append(html("style", {}, `.agc-key-${replay.id} { display: none; }`));
    this.follow(this.players[0]);
    this.arrange();
  }

  /** Keys work from anywhere inside, the tabs included. */
  press(event) {
    event.stopPropagation(); // a notebook that hears a key takes the focus back to its cell
    const shown = this.players.filter((player) => !player.element.hidden);
    (shown.find((player) => player.element.contains(event.target)) ?? shown[0]).press(event);
  }

  /** Bring every other run to the same point in its own program. */
  follow(moved) {
    const twins = this.replay.twins[this.players.indexOf(moved)];
    this.players.forEach((player, place) => {
      if (player === moved) return;
      player.pause();
      player.index = twins[place][moved.index];
      if (!player.element.hidden) player.show(player.index);
    });
  }

  // Side by side, the first run stays on the left and a tab chooses its partner.
  choose(place) {
    this.current = place;
    if (place) this.other = place;
    else this.comparing = false;
    this.arrange();
  }

  toggleComparing() {
    this.comparing = !this.comparing;
    this.arrange();
  }

  toggleFullScreen() {
    if (document.fullscreenElement) document.exitFullscreen();
    else this.element.requestFullscreen();
  }

  arrange() {
    const shown = this.comparing ? [0, this.other] : [this.current];
    this.element.classList.toggle("agc-comparing", this.comparing);
    setAttribute(this.compare, "aria-pressed", this.comparing);
    this.players.forEach((player, place) => {
      player.pause();
      player.element.hidden = !shown.includes(place);
      setAttribute(this.tabs[place], "aria-pressed", shown.includes(place));
      // A lone run's jumps share the tabs' row, which leaves more height for the graph.
      (place === this.current && !this.comparing ? this.choices : player.top).append(player.story);
      player.show(player.index);
    });
  }
}

/** Show a replay in `host`, and return the function that takes it away. */
export function mount(host, replay) {
  const explorer = new Explorer(replay);
  host.append(explorer.element);
  return () => {
    for (const player of explorer.players) player.destroy();
    explorer.element.remove();
  };
}
