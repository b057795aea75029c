// The route picker. A route whose name is a glob also needs a model name.

import * as api from "./api.js";
import { $, fill, h } from "./dom.js";

const NAME = "backscroll.route";
const select = $("route");
const model = $("model");

/** What to send as `model`. Until a glob has its model name, the glob itself shows the route's policy. */
export const chosen = () => (!model.hidden && model.value.trim()) || select.value;

export async function load() {
  const names = await api.routes();
  const kept = sessionStorage.getItem(NAME);
  fill(select, ...names.map((name) => h("option", { value: name, selected: name === kept }, name)));
  showModel();
}

function showModel() {
  model.hidden = model.disabled = !/[*?[]/.test(select.value);
}

select.addEventListener("input", () => {
  sessionStorage.setItem(NAME, select.value);
  showModel();
});
