// The transcript: one range of it at a time, however long the conversation is.
//
// It scrolls only when asked to, or to follow new text while the reader is at its end.

import { amend, place } from "./address.js";
import * as api from "./api.js";
import { $, fill, h, placeholder } from "./dom.js";
import { Queue } from "./queue.js";
import { EMPTY, ranges } from "./range.js";
import { inView, isAtEnd, keepingPlace, scrollToEnd } from "./scroll.js";
import * as turns from "./turns.js";

const pane = $("transcript");
const list = $("turns");
const queue = new Queue();
let id = null;
let range = EMPTY;
let fateOf = () => null;
let wasFollowing = true; // When it last scrolled.

const turnElement = (turn) => list.querySelector(`[data-turn="${Number(turn)}"]`);
const messageElement = (message) => list.querySelector(`[data-id="${CSS.escape(message)}"]`);
const isFollowing = () => !range.hasLater && isAtEnd(pane);

export const messageWith = (message) => range.messages.find((each) => each.id === message);

export function open(conversation) {
  id = conversation;
  showInstead(h("p.note.loading", null, "Loading…"));
}

export function showInstead(element) {
  queue.clear();
  draw(EMPTY);
  fill(list, element);
}

/** Scrolls to a message or a turn, or else to the end. */
export const show = ({ turn, message } = {}) =>
  load(async (fetch) => {
    if (message) draw(await fetch.around(message), (each) => each.id === message);
    else if (!turn) draw(await fetch.newest());
    else if (!turnElement(turn)) draw(await fetch.fromTurn(turn));

    const found = message && messageElement(message);
    const target = found || (turn && turnElement(turn));
    list.querySelector(".match")?.classList.remove("match");
    if (found) found.classList.add("match");
    else if (target) target.focus({ preventScroll: true });
    if (target) target.scrollIntoView();
    else scrollToEnd(pane);
    noteScroll();
  });

export async function showNewest() {
  amend({ turn: null, message: null });
  if (range.hasLater) await show();
  else scrollToEnd(pane);
}

/** Redraws it as the store has it now. A reply that has just been `streamed` stays unfolded. */
export const refresh = (streamed) =>
  load(async (fetch) => {
    const kept = inView(pane)[0]?.dataset.id ?? range.messages.at(-1)?.id;
    let fresh = kept ? await fetch.again(range, kept) : await fetch.newest();
    if (fresh.hasLater && isFollowing()) fresh = await fetch.newest();
    following(() => draw(fresh, (each) => Boolean(streamed) && each.content === streamed));
  });

/** Makes a change that may add to the end. */
export function following(change) {
  if (isFollowing()) {
    change();
    scrollToEnd(pane);
  } else {
    keepingPlace(pane, change);
  }
  noteScroll();
}

/** Labels the turns, now and as they load. `fates(turn)` gives each one's fate. */
export function markFates(fates = fateOf) {
  fateOf = fates;
  for (const element of list.querySelectorAll("[data-turn]")) {
    turns.mark(element, fateOf(Number(element.dataset.turn)));
  }
  list.querySelector(".explained")?.classList.remove("explained");
  if (place().reply) messageElement(place().reply)?.classList.add("explained");
}

function load(job) {
  return queue.run(async (signal) => {
    const wasDone = await job(ranges(id, $("superseded").checked, signal)).catch(api.nullIfMissing);
    if (wasDone !== null) return;
    draw(EMPTY);
    fill(list, placeholder("No such conversation", `Nothing is stored as “${id}”. A message creates it.`));
  });
}

function draw(fresh, isWhole = () => false) {
  range = fresh;
  const elements = turns.draw(range, isWhole);
  fill(list, elements.length ? elements : placeholder("No turns", "Choose a route and write a message."));
  $("earlier").hidden = !range.hasEarlier;
  $("later").hidden = !range.hasLater;
  markFates();
}

/** `step` is -1 for earlier turns and 1 for later ones. The nearest that is new gets the focus. */
const extend = (step) =>
  load(async (fetch) => {
    if (!(step < 0 ? range.hasEarlier : range.hasLater)) return;
    const edge = range.messages.at(step < 0 ? 0 : -1);
    const fresh = await (step < 0 ? fetch.withEarlier(range) : fetch.withLater(range));
    keepingPlace(pane, () => draw(fresh));
    const next = fresh.messages[fresh.messages.indexOf(edge) + step];
    if (next) messageElement(next.id).parentElement.focus({ preventScroll: true });
  });

function noteScroll() {
  wasFollowing = isFollowing();
  $("newest").hidden = wasFollowing;
}

/** The URL keeps its turn for as long as that is in view. */
function noteTurn() {
  const visible = inView(pane).map((element) => String(messageWith(element.dataset.id).turn));
  if (place().id !== id || !visible.length || visible.includes(place().turn)) return;
  amend({ turn: isFollowing() ? null : visible[0], message: null });
}

pane.onscroll = noteScroll;
pane.onscrollend = noteTurn;
// A message box that grows must not hide the newest lines.
new ResizeObserver(() => wasFollowing && scrollToEnd(pane)).observe(pane);

$("earlier").onclick = () => extend(-1);
$("later").onclick = () => extend(1);
$("newest").onclick = showNewest;
$("superseded").onchange = () => refresh();
