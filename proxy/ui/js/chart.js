// Tokens per turn, under their running total. The total runs back from the newest turn, as a budget does.

import { h, svg } from "./dom.js";
import { FATES, fateOf } from "./fate.js";
import { count, dotted, number } from "./format.js";

const WIDTH = 340;
const TOTAL = { top: 6, base: 76 };
const BARS = { top: 98, base: 146 };
const HEIGHT = 162;
const MIN_SLOTS = 12; // So that a short conversation does not get huge bars.
const HINT = "Running total, from the newest turn back";

export function chart(context, onPick) {
  const turns = [...context.earlier_turns, ...context.turns];
  const slot = WIDTH / Math.max(turns.length, MIN_SLOTS);
  const bars = turns.map((turn, index) => ({ ...turn, x: index * slot, fate: fateOf(context, turn.turn) }));
  const sum = bars.reduceRight((total, bar) => (bar.total = total + bar.tokens), 0);
  const { max_tokens: budget, turns: limit } = context.memory;
  const largest = bars.reduce((most, bar) => Math.max(most, bar.tokens), 1);
  // Far past the budget the total is cut off, or the budget's line would sink into the axis.
  const totalY = scale(TOTAL, budget ? Math.max(budget * 1.3, Math.min(sum, budget * 3)) : sum);
  const barY = scale(BARS, largest);

  // One path for each fate keeps the element count fixed, even for a window of thousands of turns.
  const paths = (kind, y, base, width) =>
    Object.keys(FATES).map((fate) => {
      const boxes = bars
        .filter((bar) => bar.fate === fate)
        .map((bar) => `M${bar.x} ${base}V${y(bar)}h${width}V${base}z`);
      return svg("path", { class: kind, "data-fate": fate, d: boxes.join("") });
    });
  const limitX = limit <= bars.length ? bars.at(-limit).x : null;
  const cursor = svg("rect", { class: "cursor", height: BARS.base, width: 0 });
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Tokens per turn against the budget" },
    cursor,
    paths("total", (bar) => totalY(bar.total), TOTAL.base, slot),
    paths("size", (bar) => barY(bar.tokens), BARS.base, slot > 3 ? slot * 0.78 : slot),
    svg("path", { class: "axis", d: `M0 ${TOTAL.base}H${WIDTH}M0 ${BARS.base}H${WIDTH}` }),
    budget && svg("path", { class: "limit", d: `M0 ${totalY(budget)}H${WIDTH}` }),
    limitX !== null && svg("path", { class: "limit", d: `M${limitX} ${TOTAL.top}V${TOTAL.base}` }),
    label(WIDTH, budget ? totalY(budget) - 5 : TOTAL.top + 8, "end", limitsOf(context.memory)),
    label(0, BARS.top - 6, "start", `Each turn (largest ${number(largest)})`),
    label(0, HEIGHT - 2, "start", `Turn ${number(bars[0].turn)}`),
    bars.length > 3 && label(bars.length * slot, HEIGHT - 2, "end", number(bars.at(-1).turn)),
  );

  const caption = h("figcaption", null, HINT);
  const under = ({ clientX }) => {
    const { left, width } = picture.getBoundingClientRect();
    return bars[Math.floor((((clientX - left) / width) * WIDTH) / slot)];
  };
  function point(bar) {
    cursor.setAttribute("x", bar?.x ?? 0);
    cursor.setAttribute("width", bar ? slot : 0);
    caption.textContent = bar
      ? dotted(
          `Turn ${number(bar.turn)}`,
          count(bar.tokens, "token"),
          `total ${number(bar.total)}`,
          FATES[bar.fate],
        )
      : HINT;
  }
  picture.onpointermove = (event) => point(under(event));
  picture.onpointerleave = () => point(null);
  picture.onclick = (event) => under(event) && onPick(under(event).turn);
  return h("figure", null, caption, picture);
}

const scale =
  ({ top, base }, most) =>
  (value) =>
    base - (base - top) * Math.min(1, value / most);

const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

function limitsOf({ max_tokens, turns }) {
  const limits = [max_tokens && count(max_tokens, "token"), turns && count(turns, "turn")].filter(Boolean);
  return limits.length ? `Budget: ${limits.join(", ")}` : "";
}
