// The route picker. A route whose name is a glob also needs a model name.
//
// It shows the user's choice for this conversation, or else the route of its last reply.

import * as api from "./api.js";
import { $, fill, h } from "./dom.js";
import { saved } from "./saved.js";

const select = $("route");
const model = $("model");
const choices = saved("route");
let id = null;

export const isGlob = (name) => /[*?[]/.test(name);

export const names = () => [...select.options].map((option) => option.value);

/** What to send as `model`. Until a glob has its model name, the glob itself shows the route's policy. */
export const chosen = () => (!model.hidden && model.value.trim()) || select.value;

export async function load() {
  const { value } = select;
  const options = (await api.routes()).map((name) =>
    h("option", { value: name, selected: name === value }, name),
  );
  fill(select, options);
  showModel();
}

export function open(conversation) {
  id = conversation;
  const choice = choices.get(id);
  if (choice) pick(choice.route, choice.model);
}

/** Picks the route that the conversation used, unless the user has picked one. */
export function suggest(used) {
  if (!choices.get(id)) pick(used);
}

function pick(route, modelName) {
  if (!names().includes(route)) return;
  select.value = route;
  model.value = modelName ?? "";
  showModel();
}

function showModel() {
  model.hidden = model.disabled = !isGlob(select.value);
}

function remember() {
  choices.set(id, { route: select.value, model: model.value });
  showModel();
}

select.addEventListener("input", remember);
model.addEventListener("input", remember);
