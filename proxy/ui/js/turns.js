// Groups a run of messages into turns, and draws them.

import { h } from "./dom.js";
import { FATES, fateOf } from "./fate.js";
import { count, date, dotted, number } from "./format.js";
import { message } from "./message.js";

const isSuperseded = ({ status }) => status === "superseded";

/** Superseded versions of a turn share its number, so a new question also starts a group. */
export function group(messages) {
  const turns = [];
  for (const next of messages) {
    const last = turns.at(-1)?.at(-1);
    const continues =
      last?.turn === next.turn &&
      isSuperseded(last) === isSuperseded(next) &&
      (next.role !== "user" || last.role === "user");
    if (continues) turns.at(-1).push(next);
    else turns.push([next]);
  }
  return turns;
}

export function draw(messages) {
  const { turn, status, created_at, model } = messages.at(-1);
  const tokens = messages.reduce((sum, each) => sum + each.tokens, 0);
  const header = h(
    "header",
    null,
    h("h3", null, `Turn ${number(turn)}`),
    h("small.grow", null, dotted(count(tokens, "token"), date(created_at), model)),
    status !== "complete" && h("span.badge.status", null, status),
    status !== "superseded" && h("span.badge.fate"),
  );
  const element = h(`article.turn.${status}`, { tabIndex: -1 }, header, messages.map(message));
  if (status !== "superseded") element.dataset.turn = turn;
  return element;
}

export function mark(element, context) {
  element.dataset.fate = context ? fateOf(context, Number(element.dataset.turn)) : "";
  element.querySelector(".fate").textContent = FATES[element.dataset.fate] ?? "";
}
