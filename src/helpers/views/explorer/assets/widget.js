// anywidget's entry point. Nothing goes back to Python, so the explorer outlives its kernel.
import { mount } from "./explorer.js";

export default { render: ({ model, el }) => mount(el, model.get("replay")) };
