// Questions for the user, in the page's <dialog> elements.

import { $ } from "./dom.js";

/** Resolves to the input's value (true if there is no input), or to null if the user cancels. */
export function ask(name, { text, ...properties } = {}) {
  const dialog = $(`${name}-dialog`);
  const input = dialog.querySelector("input");
  if (text) dialog.querySelector("p").textContent = text;
  if (input) Object.assign(input, { value: "" }, properties);
  dialog.returnValue = "";
  dialog.onreset = () => dialog.close();
  dialog.showModal();
  input?.select();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue ? (input?.value.trim() ?? true) : null);
  });
}
