// Pan and zoom. The layout never changes; only the window onto it moves.
import { clamp } from "./dom.js";

export const LEGIBLE = 0.75; // the scale at which a box reads without effort
const SMALLEST_WHOLE = 0.5; // down to this scale, the whole picture tells more than a part
const LARGEST_FIT = 1.15;
const MARGIN = 10;

export class Camera {
  constructor(viewport, world) {
    Object.assign(this, { viewport, world, x: 0, y: 0, scale: 1, size: [1, 1], room: [0, 0] });
    viewport.addEventListener("pointerdown", (event) => this.drag(event));
    viewport.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  /** Start on a new picture, or in a pane of a new size: whole if it can be, else about `rect`. */
  reset(size, rect) {
    const { width, height } = this.viewport.getBoundingClientRect();
    Object.assign(this, { size, room: [width, height] });
    const whole = this.wholeScale();
    this.scale = whole < SMALLEST_WHOLE ? LEGIBLE : Math.min(whole, LARGEST_FIT);
    const [x, y, w, h] = rect ?? [0, 0, size[0], 0];
    this.x = width / 2 - (x + w / 2) * this.scale;
    this.y = height / 2 - (y + h / 2) * this.scale;
    this.settle();
    this.apply(false);
  }

  wholeScale() {
    return Math.min(...[0, 1].map((axis) => (this.room[axis] - 2 * MARGIN) / this.size[axis]));
  }

  fit() {
    this.scale = clamp(this.wholeScale(), 0.05, LARGEST_FIT);
    this.settle();
    this.apply(true);
  }

  /** Centre a picture that fits, and leave no empty band beside one that does not. */
  settle() {
    ["x", "y"].forEach((name, axis) => {
      const spare = this.room[axis] - this.size[axis] * this.scale;
      this[name] = spare >= 0 ? spare / 2 : clamp(this[name], spare - MARGIN, MARGIN);
    });
  }

  /** Glide just far enough to show a rectangle. */
  reveal(rect) {
    ["x", "y"].forEach((name, axis) => {
      const start = rect[axis] * this.scale;
      const latest = this.room[axis] - MARGIN - start - rect[axis + 2] * this.scale;
      this[name] = Math.max(Math.min(this[name], latest), MARGIN - start);
    });
    this.apply(true);
  }

  pan(dx, dy, smooth = true) {
    // Some of the picture always stays in the pane.
    this.x = clamp(this.x + dx, 40 - this.size[0] * this.scale, this.room[0] - 40);
    this.y = clamp(this.y + dy, 40 - this.size[1] * this.scale, this.room[1] - 40);
    this.apply(smooth);
  }

  zoom(factor, [x, y] = this.room.map((length) => length / 2), smooth = true) {
    const change = clamp(this.scale * factor, 0.05, 3) / this.scale;
    this.scale *= change;
    this.pan((x - this.x) * (1 - change), (y - this.y) * (1 - change), smooth);
  }

  apply(smooth) {
    this.world.classList.toggle("agc-gliding", smooth);
    this.world.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
  }

  // A plain wheel keeps scrolling the page. A pinch arrives as a wheel with Ctrl.
  wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = this.viewport.getBoundingClientRect();
    const factor = Math.exp(-clamp(event.deltaY, -30, 30) / 150);
    this.zoom(factor, [event.clientX - left, event.clientY - top], false);
  }

  drag(down) {
    if (down.button) return;
    const done = new AbortController();
    let last = down;
    const move = (event) => {
      const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (last === down && Math.hypot(dx, dy) < 4) return;
      // Captured only once it moves, so that a plain click still reaches its box.
      this.viewport.setPointerCapture(down.pointerId);
      this.pan(dx, dy, false);
      last = event;
    };
    window.addEventListener("pointermove", move, { signal: done.signal });
    for (const end of ["pointerup", "pointercancel"]) {
      window.addEventListener(end, () => done.abort(), { signal: done.signal });
    }
  }
}
