// The list of conversations, most recently active first.

import { linkTo, openId } from "./address.js";
import * as api from "./api.js";
import { $, fill, h } from "./dom.js";
import { loader } from "./errors.js";
import { ago, count, dotted } from "./format.js";

const PAGE = 50;
const list = $("conversations");
const more = $("more-conversations");
const run = loader(list, "Could not list conversations");

/** Loads the first page, or the one after an id. Resolves to its conversations unless it fails. */
export const load = (after) =>
  run(async (signal) => {
    more.hidden = true;
    const page = await api.conversations({ limit: PAGE, after }, signal);
    const rows = page.data.map(row);
    if (after) {
      list.append(...rows);
      rows[0]?.focus();
    } else {
      fill(list, rows.length ? rows : h("p.note", null, "No conversations yet."));
    }
    more.hidden = !page.has_more;
    more.onclick = () => load(page.last_id);
    markOpen();
    return page.data;
  });

/** The list is one tab stop, and the arrow keys move within it. */
export function markOpen() {
  const links = [...list.querySelectorAll("a")];
  const open = links.find((link) => link.title === openId());
  for (const link of links) {
    link.ariaCurrent = link === open ? "page" : null;
    link.tabIndex = link === (open ?? links[0]) ? 0 : -1;
  }
}

const row = ({ id, turns, updated_at }) =>
  h(
    "a",
    { href: linkTo(id), title: id, onclick: () => $("show-chat").click() },
    h("bdi", null, id),
    h("small", null, dotted(count(turns, "turn"), ago(updated_at))),
  );

list.onkeydown = (event) => {
  const next = { ArrowDown: event.target.nextSibling, ArrowUp: event.target.previousSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
};
