// The chat box. Each conversation has its own draft, and a reply keeps streaming while another is open.

import { Exchange, attemptsIn, drop, dropAll, dropStored } from "./attempt.js";
import { $, fill, h } from "./dom.js";
import { message } from "./message.js";
import * as route from "./route.js";
import { saved } from "./saved.js";
import { following, showNewest } from "./transcript.js";

const box = $("question");
const drafts = saved("draft");
const exchanges = new Map(); // Those under way, by conversation id.
let id = null;
let owner = null;
let isReady = false; // The conversation's route and owner are known.
let onEnd;

/** `redraw(id, reply)` is awaited when an exchange ends, and should draw what it stored. */
export const start = (redraw) => (onEnd = redraw);

export const isAnswering = () => exchanges.has(id);

export function open(conversation) {
  id = conversation;
  isReady = false;
  box.value = drafts.get(id) ?? "";
  draw();
}

/** Call with the open conversation whenever it has changed, or with null if it does not exist. */
export function follow(conversation) {
  owner = conversation?.user;
  isReady = true;
  $("send").disabled = isAnswering();
  if (!isAnswering()) dropStored(id).then((hasDropped) => hasDropped && draw());
}

/** For a conversation that has been erased. */
export function forget(conversation) {
  exchanges.get(conversation)?.stop();
  drafts.set(conversation, null);
  dropAll(conversation);
}

function draw() {
  const exchange = exchanges.get(id);
  const hadFocus = $("chat").contains(document.activeElement);
  const ended = attemptsIn(id).filter((attempt) => attempt !== exchange?.attempt);
  following(() => fill($("live"), ended.map(unfinished), exchange?.element));
  // Stop has a place of its own, or a double click on Send would press it.
  $("send").disabled = !isReady || Boolean(exchange);
  $("stop").hidden = !exchange;
  if (hadFocus) box.focus();
}

function setDraft(text) {
  box.value = text;
  box.dispatchEvent(new Event("input"));
}

async function send(question) {
  const attempt = { id, user: owner, route: route.chosen(), question, reply: "" };
  const exchange = new Exchange(attempt);
  exchanges.set(id, exchange);
  const running = exchange.run();
  draw();
  showNewest().catch(() => {}); // The exchange meets the same failure, and reports it.
  await running;
  try {
    if (attempt.isStored) await onEnd(attempt.id, attempt.reply);
  } finally {
    exchanges.delete(attempt.id);
    if (attempt.id === id) draw();
  }
}

/** An attempt that went wrong, with any text that only this tab has. */
function unfinished(attempt) {
  const { question, reply, isStored, problem } = attempt;
  const warning = h("p.problem", { role: "alert" }, problem);
  function button(label, action) {
    function onclick() {
      drop(attempt);
      action?.();
      draw();
    }
    return h("button", { onclick }, label);
  }
  if (isStored) return h("article.turn.unfinished", null, warning, h("footer", null, button("Dismiss")));

  function edit() {
    setDraft([box.value, question].filter(Boolean).join("\n\n"));
    box.focus();
  }
  return h(
    "article.turn.unfinished",
    null,
    h("header", null, h("h3", null, "Not stored")),
    message({ role: "user", content: question }),
    reply.trim() && message({ role: "assistant", content: reply }, true),
    warning,
    h("footer", null, button("Put back in the box", edit), button("Discard")),
  );
}

const stop = () => exchanges.get(id)?.stop();

$("chat").onsubmit = (event) => {
  event.preventDefault();
  if (!box.value.trim() || $("send").disabled) return;
  send(box.value);
  setDraft("");
};
box.addEventListener("input", () => drafts.set(id, box.value || null));
box.onkeydown = (event) => {
  if (event.key === "Escape") stop();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("chat").requestSubmit();
};
$("stop").onclick = stop;
