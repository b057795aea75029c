// A list of conversations, most recently active first. It keeps its length and its place when it reloads.

import { linkTo, place } from "./address.js";
import * as api from "./api.js";
import { Drawn, fill, h, idLabel, note } from "./dom.js";
import { ago, count, dotted } from "./format.js";
import { failure, isAbort, onPress } from "./notice.js";
import { Queue } from "./queue.js";
import { keepingPlace } from "./scroll.js";

const PAGE = 50;
const LARGEST_PAGE = 1000;

export class ConversationList {
  entries = [];
  #filter = {};
  #cursor = null;
  #queue = new Queue();
  #drawn = new Drawn();
  #rows = h("div.rows", { onkeydown: moveFocus });
  #more = onPress(h("button.more", { hidden: true }, "More conversations"), () => this.#extend());
  #pane;

  /** `pane` is the element that it scrolls in. */
  constructor(pane) {
    this.#pane = pane;
    this.element = h("div", null, this.#rows, this.#more);
  }

  /** Starts again with a filter: `{q, user}`. */
  async show(filter) {
    this.#queue.clear();
    this.#filter = filter;
    this.entries = [];
    this.#more.hidden = true;
    fill(this.#rows, h("p.note.loading", null, filter.q ? "Searching…" : "Loading…"));
    try {
      await this.reload();
    } catch (error) {
      if (!isAbort(error)) fill(this.#rows, failure("Could not list conversations", error));
    }
  }

  reload() {
    return this.#queue.run((signal) => this.#load([], null, Math.max(PAGE, this.entries.length), signal));
  }

  /** The list is one tab stop, and the arrow keys move within it. */
  markOpen() {
    const links = [...this.#rows.querySelectorAll("a")];
    const open = links.find((link) => link.dataset.id === place().id);
    for (const link of links) {
      link.ariaCurrent = link === open ? "page" : null;
      link.tabIndex = link === (open ?? links[0]) ? 0 : -1;
    }
  }

  #extend() {
    return this.#queue.run(async (signal) => {
      const { length } = this.entries;
      if (this.#cursor) await this.#load(this.entries, this.#cursor, length + PAGE, signal);
      this.#rows.children[length]?.focus();
    });
  }

  /** Adds to `known` until there are enough. A search's pages may be short, so each is drawn as it comes. */
  async #load(known, cursor, wanted, signal) {
    const found = new Map(known.map((entry) => [entry.id, entry]));
    do {
      const limit = Math.min(LARGEST_PAGE, wanted - found.size);
      const page = await api.conversations({ ...this.#filter, limit, cursor }, signal);
      for (const entry of page.data) found.set(entry.id, entry);
      cursor = page.next_cursor;
      if (!cursor || found.size >= Math.max(1, this.entries.length)) this.#draw([...found.values()], cursor);
    } while (cursor && found.size < wanted);
  }

  #draw(entries, cursor) {
    this.entries = entries;
    this.#cursor = cursor;
    this.#more.hidden = !cursor;
    this.#drawn.begin();
    const rows = entries.map((entry) => this.#drawn.of({ ...entry, age: ago(entry.updated_at) }, row));
    const none = this.#filter.q || this.#filter.user ? "No conversation matches." : "No conversations yet.";
    const change = () => fill(this.#rows, rows.length ? rows : note(none));
    // At the top, new rows should come into view.
    if (this.#pane.scrollTop) keepingPlace(this.#pane, change);
    else change();
    this.markOpen();
  }
}

const row = ({ id, turns, age, user, preview, match, error }) =>
  h(
    "a",
    { href: linkTo({ id, turn: match?.turn, message: match?.id }), dataset: { id } },
    idLabel(id),
    preview && h("span.preview", { dir: "auto" }, preview),
    error && h("span.preview", null, `Unreadable: ${error.message}`),
    h("small", null, dotted(match ? `Turn ${match.turn} of ${turns}` : count(turns, "turn"), age, user)),
  );

function moveFocus(event) {
  const next = { ArrowDown: event.target.nextSibling, ArrowUp: event.target.previousSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
}
