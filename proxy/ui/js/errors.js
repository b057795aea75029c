// Where failures are shown: in the pane that could not load, or else in a toast.

import { $, fill, h, placeholder } from "./dom.js";

export const isAbort = (error) => error.name === "AbortError";

export const failure = (title, error) =>
  placeholder(title, error.message, h("button", { onclick: () => $("refresh").click() }, "Try again"));

/** Returns a function that runs one load of a pane at a time. A new load cancels the one before. */
export function loader(pane, title) {
  let controller;
  return async function run(load) {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    pane.ariaBusy = "true";
    try {
      return await load(signal);
    } catch (error) {
      if (!isAbort(error)) fill(pane, failure(title, error));
    } finally {
      if (!signal.aborted) pane.ariaBusy = null;
    }
  };
}

export function toast(message) {
  $("toast").hidden = !message;
  $("toast").firstChild.textContent = message;
}

$("toast").lastChild.onclick = () => toast("");

addEventListener("unhandledrejection", (event) => {
  if (isAbort(event.reason)) event.preventDefault();
  else toast(event.reason.message);
});
