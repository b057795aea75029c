// How waits and failures are shown. A notice has a row of its own, so that it covers nothing.

import { $, h, placeholder } from "./dom.js";

const SLOW = 400; // Milliseconds before a wait is shown.

let slowCalls = 0;

export const isAbort = (error) => error.name === "AbortError";

/** What a pane shows in place of what it could not load. */
export const failure = (title, error) =>
  placeholder(title, error.message, h("button", { onclick: () => $("refresh").click() }, "Try again"));

export function notify(message) {
  $("notice").hidden = !message;
  $("notice").firstChild.textContent = message;
}

/** Shows the progress bar if a promise is slow. */
export function withProgress(promise) {
  let isSlow = false;
  const timer = setTimeout(() => {
    isSlow = true;
    countSlowCalls(+1);
  }, SLOW);
  return promise.finally(() => {
    clearTimeout(timer);
    if (isSlow) countSlowCalls(-1);
  });
}

function countSlowCalls(change) {
  slowCalls += change;
  $("progress").hidden = !slowCalls;
}

/** Gives a button its action, which cannot be started again while it is under way. */
export function onPress(button, action) {
  const label = button.textContent;
  button.onclick = async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      await action((progress) => (button.textContent = progress));
    } finally {
      button.ariaBusy = null;
      button.textContent = label;
    }
  };
  return button;
}

$("notice").lastChild.onclick = () => notify("");

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (isAbort(event.reason)) return;
  notify(event.reason.message);
  if (event.reason.name !== "ApiError") reportError(event.reason);
});
