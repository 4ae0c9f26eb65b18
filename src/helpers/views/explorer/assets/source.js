// The source pane: the lines that ran, with the current one marked.
import { html } from "./dom.js";

const TOKEN =
  /(#.*)|("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|\b(def|class|for|in|if|elif|else|while|with|as|return|import|from|lambda|not|and|or|is|try|except|None|True|False)\b/g;

function coloured(text) {
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(TOKEN)) {
    const kind = match[1] ? "comment" : match[2] ? "string" : "keyword";
    parts.push(text.slice(done, match.index), html("span", { class: `agc-${kind}` }, match[0]));
    done = match.index + match[0].length;
  }
  return [...parts, text.slice(done)];
}

export class SourcePane {
  constructor(run) {
    this.run = run;
    this.marked = [];
    this.rows = run.files.map(() => new Map());
    this.element = html(
      "div",
      { class: "agc-source", tabindex: 0, role: "group", "aria-label": "Source code" },
      run.files.map((file, index) => this.drawFile(file, this.rows[index])),
      !run.files.length && html("p", { class: "agc-empty" }, "No source line was recorded."),
    );
    this.badges = run.milestones.map(({ name, site }, index) => {
      const badge = html("span", { class: "agc-badge", "data-name": name, title: name }, index + 1);
      this.row(site)?.firstChild.append(badge);
      return badge;
    });
  }

  drawFile(file, rows) {
    const section = html("div", {}, html("div", { class: "agc-file" }, file.name));
    let previous = null;
    for (const [line, text] of file.lines) {
      if (previous && line > previous + 1) section.append(html("div", { class: "agc-gap" }, "⋮"));
      previous = line;
      // Half the indentation, and wrapped lines hang below their own start: the pane is narrow.
      const indent = text.match(/^\s*/)[0].replaceAll("\t", "    ").length / 2;
      const code = html("span", { class: "agc-code" }, coloured(text.trim() || " "));
      code.style.paddingLeft = `${indent + 2}ch`;
      const row = html(
        "div",
        { class: "agc-line" },
        html("span", { class: "agc-gutter" }),
        html("span", { class: "agc-number" }, line),
        code,
      );
      rows.set(line, row);
      section.append(row);
    }
    return section;
  }

  row(site) {
    return site ? this.rows[site.file].get(site.line) : undefined;
  }

  show(index) {
    const moment = this.run.moments[index];
    for (const row of this.marked) {
      row.removeAttribute("data-now");
      row.removeAttribute("aria-current");
    }
    const current = this.row(moment.site);
    this.marked = [...moment.also.map((site) => this.row(site)), current].filter(Boolean);
    for (const row of this.marked) row.dataset.now = row === current ? moment.kind : "also";
    current?.setAttribute("aria-current", "step");
    this.badges.forEach((badge, place) => {
      badge.classList.toggle("agc-future", this.run.milestones[place].moment > index);
    });
    if (current) this.reveal(current);
  }

  /** Outline the line that a clicked box or mark came from. */
  point(site) {
    this.pointed?.classList.remove("agc-pointed");
    this.pointed = this.row(site);
    this.pointed?.classList.add("agc-pointed");
    if (this.pointed) this.reveal(this.pointed);
  }

  /** Scroll so that all the story's lines show, if they fit. */
  frame() {
    const tops = this.run.milestones.map(({ site }) => this.row(site)?.offsetTop).filter(Boolean);
    const [first, last] = [Math.min(...tops), Math.max(...tops)];
    const room = this.element.clientHeight;
    if (tops.length && last - first < room - 70) this.element.scrollTop = (first + last - room) / 2;
  }

  // Not scrollIntoView, which would move the notebook as well.
  reveal(row) {
    const pane = this.element;
    const top = row.offsetTop - pane.scrollTop;
    if (top < 26 || top + row.offsetHeight > pane.clientHeight - 4) {
      pane.scrollTop = row.offsetTop - pane.clientHeight / 2;
    }
  }
}
