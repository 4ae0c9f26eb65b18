// The exported page's entry point.
import { mount } from "./explorer.js";

mount(
  document.getElementById("explorer"),
  JSON.parse(document.getElementById("replay").textContent),
);
