// The card that says what a clicked box or lane is.
import { button, html, prose } from "./dom.js";

export class DetailsCard {
  constructor(run, { onClose, onOpen, onSeek }) {
    Object.assign(this, { run, onClose, onOpen, onSeek });
    this.element = html("div", {
      class: "agc-details",
      role: "region",
      "aria-label": "Details",
      tabindex: -1,
      hidden: "",
    });
  }

  where(site) {
    if (!site) return "";
    return this.run.files.length > 1
      ? `${this.run.files[site.file].name}, line ${site.line}`
      : `line ${site.line}`;
  }

  showBox(box) {
    const { site } = box;
    const text = site && this.run.files[site.file].lines.find(([line]) => line === site.line)?.[1];
    const nothing =
      box.kind === "leaf"
        ? "A leaf: backward adds the gradient to its `.grad`."
        : "It saves no tensor.";
    const entries = box.details.map((entry) =>
      html("li", {}, prose(entry.text), entry.site && `, ${this.where(entry.site)}`),
    );
    this.show(
      box.rows.find((row) => row.style === "title").left,
      box.inside &&
        button(
          "open",
          null,
          () => this.onOpen(box),
          box.kind === "fold" ? "Open fold" : "Show its nodes",
        ),
      site &&
        box.kind !== "fold" &&
        html("p", {}, `${this.where(site)}: `, html("code", {}, text?.trim())),
      entries.length ? html("ul", {}, entries) : html("p", {}, prose(nothing)),
    );
  }

  showLane(lane) {
    const entries = lane.marks.map((mark) => {
      const text = [mark.text, this.where(mark.site)].filter(Boolean).join(", ");
      return html(
        "li",
        {},
        button("seek", null, () => this.onSeek(mark.moment), text),
      );
    });
    const shared = lane.aliases.map((alias) => `\`${alias}\``).join(", ");
    this.show(
      `${lane.name} ${lane.shape}`,
      null,
      shared && html("p", {}, prose(`It shares this version counter with ${shared}.`)),
      html("ul", {}, entries),
    );
  }

  show(title, action, ...body) {
    const close = button("close", "Close (Esc)", this.onClose, "×");
    this.element.replaceChildren(
      html("header", {}, html("b", {}, title), action, close),
      ...body.filter(Boolean),
    );
    this.element.hidden = false;
    this.element.focus({ preventScroll: true });
  }

  hide() {
    this.element.hidden = true;
  }
}
