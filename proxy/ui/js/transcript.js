// The transcript: a few consecutive pages of it at a time, however long the conversation is.

import { openId } from "./address.js";
import * as api from "./api.js";
import { $, fill, h, placeholder } from "./dom.js";
import { loader } from "./errors.js";
import * as turns from "./turns.js";

const PAGE = 100; // Messages.
const MAX_PAGES = 3;

const view = $("transcript");
const pages = $("pages");
const run = loader(pages, "Could not load the transcript");
const EARLIER = {
  order: "desc",
  button: $("earlier"),
  add: "prepend",
  edge: "firstChild",
  cursor: "firstId",
};
const LATER = { order: "asc", button: $("later"), add: "append", edge: "lastChild", cursor: "lastId" };
let context = null;

export const showNewest = () =>
  run(async (signal) => {
    await replace(EARLIER, {}, signal);
    scrollToEnd();
  });

export async function showTurn(turn) {
  const find = () => pages.querySelector(`[data-turn="${turn}"]`);
  $("show-chat").click();
  if (!find()) {
    await run(async (signal) => {
      await replace(LATER, { turn }, signal);
      EARLIER.button.hidden = turn === 1;
    });
  }
  find()?.focus({ preventScroll: true });
  find()?.scrollIntoView();
}

export const showInstead = (element) =>
  run(() => {
    EARLIER.button.hidden = LATER.button.hidden = true;
    fill(pages, element);
  });

/** Labels the turns, now and as they load, with their fate in this context. */
export function markFates(next = context) {
  context = next;
  for (const element of pages.querySelectorAll("[data-turn]")) turns.mark(element, context);
}

export const scrollToEnd = () => (view.scrollTop = view.scrollHeight);
export const isAtEnd = () => view.scrollHeight - view.scrollTop - view.clientHeight < 80;
export const hasNewest = () => LATER.button.hidden;

async function replace(direction, query, signal) {
  EARLIER.button.hidden = LATER.button.hidden = true;
  const page = await fetchPage(direction, query, signal).catch(api.nullIfMissing);
  fill(pages, page ?? placeholder("No turns yet", "Choose a route and write a message below."));
  markFates();
}

async function extend(direction, opposite, signal) {
  const neighbour = pages[direction.edge];
  const page = await fetchPage(direction, { after: neighbour.dataset[direction.cursor] }, signal);
  if (!page) return;
  const { top } = neighbour.getBoundingClientRect();
  pages[direction.add](page);
  if (pages.children.length > MAX_PAGES) {
    pages[opposite.edge].remove();
    opposite.button.hidden = false;
  }
  markFates();
  view.scrollTop += neighbour.getBoundingClientRect().top - top;
  page[opposite.edge].focus({ preventScroll: true });
}

async function fetchPage({ order, button }, query, signal) {
  const all = $("superseded").checked;
  const { data, has_more } = await api.messages(openId(), { ...query, order, all, limit: PAGE }, signal);
  const backwards = order === "desc";
  const found = turns.group(backwards ? data.reverse() : data);
  // The furthest turn may be cut short, so it waits for the next page.
  if (has_more && found.length > 1) found.splice(backwards ? 0 : -1, 1);
  button.hidden = !has_more;
  if (!found.length) return null;
  const page = h("div", null, found.map(turns.draw));
  Object.assign(page.dataset, { firstId: found[0][0].id, lastId: found.at(-1).at(-1).id });
  return page;
}

EARLIER.button.onclick = () => run((signal) => extend(EARLIER, LATER, signal));
LATER.button.onclick = () => run((signal) => extend(LATER, EARLIER, signal));
$("superseded").onchange = showNewest;
