// The chat box. A reply keeps streaming while another conversation is open.

import { openId } from "./address.js";
import * as api from "./api.js";
import { $, fill, h } from "./dom.js";
import { isAbort, toast } from "./errors.js";
import { message, speaker } from "./message.js";
import * as route from "./route.js";
import { deltas } from "./stream.js";
import { hasNewest, isAtEnd, scrollToEnd, showNewest } from "./transcript.js";

const box = $("question");
const exchanges = new Map(); // By conversation id: {element, controller}.

/** `onStored(id, policy)` is awaited once the store holds the exchange, and should draw it. */
export function start(onStored) {
  $("chat").onsubmit = (event) => {
    event.preventDefault();
    if (box.value.trim() && !exchanges.has(openId())) send(openId(), box.value, onStored);
  };
}

export function show() {
  const exchange = exchanges.get(openId());
  const hadFocus = $("chat").contains(document.activeElement);
  fill($("live"), exchange?.element);
  $("chat").hidden = !openId();
  $("send").hidden = Boolean(exchange);
  $("stop").hidden = !exchange;
  if (hadFocus) box.focus();
}

export const stop = () => exchanges.get(openId())?.controller.abort();

async function send(id, content, onStored) {
  const question = { role: "user", content };
  const reply = h("div.text.streaming", { dir: "auto" });
  const element = h("article.turn", { ariaBusy: "true" }, message(question), speaker("assistant", reply));
  const controller = new AbortController();
  exchanges.set(id, { element, controller });
  box.value = "";
  toast("");
  show();
  if (hasNewest()) scrollToEnd();
  else showNewest();

  let policy;
  try {
    const response = await api.chat(id, route.chosen(), question, controller.signal);
    policy = response.headers.get("X-Memory-Policy");
    await relay(response, reply);
  } catch (error) {
    if (!isAbort(error)) toast(error.message);
    // With no text sent, nothing is stored.
    if (!reply.textContent && id === openId()) box.value ||= content;
    if (reply.textContent && policy !== "none") await untilInterrupted(id, content);
  }
  reply.classList.remove("streaming");
  element.ariaBusy = null;
  if (policy && policy !== "none") await onStored(id, policy);
  exchanges.delete(id);
  if (id !== openId()) return;
  show();
  if (policy === "none") {
    element.append(h("p.note", null, "Not stored: this route's policy is none."));
    fill($("live"), element);
    scrollToEnd();
  }
}

/** Draws once a frame, however fast the deltas come, and follows them unless the user has scrolled away. */
async function relay(response, reply) {
  let waiting = "";
  function draw() {
    const follow = reply.isConnected && isAtEnd();
    reply.append(waiting);
    waiting = "";
    if (follow) scrollToEnd();
  }
  try {
    for await (const delta of deltas(response)) {
      if (!waiting) requestAnimationFrame(draw);
      waiting += delta.content ?? delta.refusal ?? "";
    }
  } finally {
    draw();
  }
}

/** The server stores a cut-off reply only after it has seen us leave. */
async function untilInterrupted(id, content) {
  for (let tries = 0; tries < 10; tries++) {
    await new Promise((resolve) => setTimeout(resolve, 100));
    const page = await api.messages(id, { order: "desc", limit: 2 }).catch(() => null);
    if (page?.data[1]?.status === "interrupted" && page.data[1].content === content) return;
  }
}

box.onkeydown = (event) => {
  if (event.key === "Escape") stop();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("chat").requestSubmit();
};
$("stop").onclick = stop;
