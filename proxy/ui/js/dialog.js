// Asks the user one question at a time. Going to another place cancels it, as it was about this one.

import { fill, h } from "./dom.js";

/**
 * Resolves to the input's value (true if there is no input), or to null if the user cancels.
 * `input` has a label and the input's properties. `explain(value)` says what its value would do.
 */
export function ask({ title, text, input: { label, ...properties } = {}, explain, confirm, isDanger }) {
  const input = label && h("input", { required: true, spellcheck: false, ...properties });
  const explanation = explain && h("div.explanation", { ariaLive: "polite" });
  const form = h(
    "form",
    { method: "dialog", onreset: () => dialog.close() },
    h("h2", null, title),
    text && h("p", null, text),
    input && h("label.field", null, label, input),
    explanation,
    h(
      "footer",
      null,
      h("button", { type: "reset" }, "Cancel"),
      h(isDanger ? "button.primary.danger" : "button.primary", { value: "ok" }, confirm),
    ),
  );
  if (explain) {
    input.oninput = () => fill(explanation, input.validity.valid && explain(input.value));
    input.oninput();
  }

  const dialog = h("dialog", { ariaLabel: title }, form);
  document.querySelector("dialog")?.close();
  document.body.append(dialog);
  dialog.showModal();
  input?.select();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue ? (input?.value.trim() ?? true) : null);
    };
  });
}

addEventListener("hashchange", () => document.querySelector("dialog")?.close());
