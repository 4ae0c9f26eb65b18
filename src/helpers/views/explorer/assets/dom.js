// Building elements. A run's text only ever enters the page as text nodes and attribute values.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(action, label, onclick, ...content) {
  const named = label ? { "aria-label": label, title: label } : {};
  return html("button", { type: "button", "data-action": action, ...named, onclick }, ...content);
}

/** Return a small picture for a button, which unlike a glyph needs no particular font. */
export function icon(path) {
  return svg(
    "svg",
    { class: "agc-icon", viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { d: path }),
  );
}

/** Turn `backquoted` stretches of a sentence into code elements. */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));
}

/** Write only what changed, so that a step restyles as little as it can. */
export function setAttribute(element, name, value) {
  if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Make an element that is no button answer Enter and Space like one. */
export function pressable(element, action) {
  element.setAttribute("role", "button");
  element.setAttribute("tabindex", "0");
  element.addEventListener("click", action);
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    event.stopPropagation();
    action(event);
  });
  return element;
}

export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}
