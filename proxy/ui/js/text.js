// Draws text exactly as it is. What stands between backticks gets a fixed-width font, and keeps them.

import { fill, h } from "./dom.js";
import { number } from "./format.js";

const CODE = /(```[^]*?(?:```|$)|`[^`\n]+`)/;
const STEP = 20000; // Characters that each "Show more" adds.

/** Prose and code alternate. */
function piece(words, index) {
  if (index % 2 === 0) return new Text(words);
  return h(words.startsWith("```") ? "code.block" : "code", null, words);
}

const pieces = (value) => value.split(CODE).map(piece);

/** Brings an element up to a text that has grown, and leaves alone what is drawn already. */
export function grow(element, value) {
  const drawn = element.childNodes;
  fill(
    element,
    pieces(value).map((fresh, index) => (fresh.isEqualNode(drawn[index] ?? null) ? drawn[index] : fresh)),
  );
}

export const prose = (value, { tag = "div", first = 2000 } = {}) =>
  gradually(h(`${tag}.text`, { dir: "auto" }), value, first, STEP, pieces);

export const code = (value, { tag = "div", first = 600 } = {}) =>
  gradually(h(`${tag}.code`, { dir: "auto" }), value, first, STEP, (some) => [some]);

/** Draws the start of a string or an array, so that its length costs nothing until it is asked for. */
export function gradually(element, items, first, step, draw) {
  function show(count) {
    const splitsCharacter = items.codePointAt?.(count - 1) > 0xffff;
    const shown = splitsCharacter ? count + 1 : count;
    const left = items.length - shown;
    const buttons =
      left > 0 &&
      h(
        "div.unfold",
        null,
        left > step && h("button", { onclick: () => show(shown + step) }, "Show more"),
        h("button", { onclick: () => show(items.length) }, `Show all (${number(left)} more)`),
      );
    return fill(element, draw(items.slice(0, shown)), buttons);
  }
  return show(first);
}
