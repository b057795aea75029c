// Tokens per turn, under their running total. The total runs back from the newest turn, as a budget does.

import { goToTurn } from "./address.js";
import { h, svg } from "./dom.js";
import { FATES } from "./fate.js";
import { count, dotted, number } from "./format.js";

const WIDTH = 340;
const TOTAL = { top: 4, base: 74 };
const BARS = { top: 96, base: 144 };
const HEIGHT = 160;
const MIN_SLOTS = 12; // So that a short conversation does not get huge bars.
const HINT = "Running total, from the newest turn back";

/** `turns` are `{turn, tokens, fate}`, oldest first. `budget` is `{tokens, turns, isWindow}`. */
export function chart(turns, budget) {
  const slot = WIDTH / Math.max(turns.length, MIN_SLOTS);
  const bars = turns.map((turn, index) => ({ ...turn, x: index * slot }));
  const sum = bars.reduceRight((total, bar) => (bar.total = total + bar.tokens), 0);
  const largest = bars.reduce((most, bar) => Math.max(most, bar.tokens), 1);
  const limit = budget.tokens;
  // Far past the budget the total is cut off, or the budget's line would sink into the axis.
  const totalY = scale(TOTAL, limit ? Math.max(limit * 1.3, Math.min(sum, limit * 3)) : Math.max(sum, 1));
  const barY = scale(BARS, largest);

  // One path for each fate keeps the element count fixed, even for a window of thousands of turns.
  const paths = (kind, y, base, width) =>
    Object.keys(FATES).map((fate) => {
      const boxes = bars
        .filter((bar) => bar.fate === fate)
        .map((bar) => `M${bar.x} ${base}V${y(bar)}h${width}V${base}z`);
      return svg("path", { class: kind, "data-fate": fate, d: boxes.join("") });
    });
  const oldestAllowed = budget.turns && bars.at(-budget.turns);
  const cursor = svg("rect", { class: "cursor", height: BARS.base, width: 0 });
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "slider", tabindex: 0, "aria-label": "Tokens per turn" },
    cursor,
    paths("total", (bar) => totalY(bar.total), TOTAL.base, slot),
    paths("size", (bar) => barY(bar.tokens), BARS.base, slot > 3 ? slot * 0.78 : slot),
    svg("path", { class: "axis", d: `M0 ${TOTAL.base}H${WIDTH}M0 ${BARS.base}H${WIDTH}` }),
    limit && svg("path", { class: "limit", d: `M0 ${totalY(limit)}H${WIDTH}` }),
    oldestAllowed && svg("path", { class: "limit", d: `M${oldestAllowed.x} ${TOTAL.top}V${TOTAL.base}` }),
    label(0, BARS.top - 6, "start", `Each turn (largest ${number(largest)})`),
    label(0, HEIGHT - 2, "start", `Turn ${number(bars[0].turn)}`),
    bars.length > 3 && label(bars.length * slot, HEIGHT - 2, "end", number(bars.at(-1).turn)),
  );

  const caption = h("figcaption", null, HINT);
  onPointing(picture, bars, slot, (bar) => {
    cursor.setAttribute("x", bar?.x ?? 0);
    cursor.setAttribute("width", bar ? slot : 0);
    caption.textContent = picture.ariaValueText = bar ? figuresOf(bar) : HINT;
  });
  return h("figure", null, caption, picture, h("small.legend", null, legendOf(budget)));
}

/** A mouse, a finger or the arrow keys point at a bar. A click on the bar that is pointed at goes there. */
function onPointing(picture, bars, slot, show) {
  let pointed;
  let pressed; // What was pointed at when the press began, so that a first tap only points.
  const point = (bar) => show((pointed = bar));
  function under({ clientX }) {
    const { left, width } = picture.getBoundingClientRect();
    return bars[Math.floor((((clientX - left) / width) * WIDTH) / slot)];
  }
  picture.onpointermove = (event) => point(under(event));
  picture.onpointerleave = (event) => event.pointerType === "mouse" && point(null);
  picture.onpointerdown = (event) => {
    pressed = pointed;
    point(under(event));
  };
  picture.onclick = () => pointed && pointed === pressed && goToTurn(pointed.turn);
  picture.onkeydown = (event) => {
    if (event.key === "Enter" && pointed) return goToTurn(pointed.turn);
    const at = pointed ? bars.indexOf(pointed) : bars.length;
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: bars.length }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    point(bars[Math.max(0, Math.min(next, bars.length - 1))]);
  };
}

const scale =
  ({ top, base }, most) =>
  (value) =>
    base - (base - top) * Math.min(1, value / most);

const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

const figuresOf = ({ turn, tokens, total, fate }) =>
  dotted(`Turn ${number(turn)}`, count(tokens, "token"), `total ${number(total)}`, FATES[fate]);

function legendOf({ tokens, turns, isWindow }) {
  const limits = [tokens != null && count(tokens, "token"), turns && count(turns, "turn")];
  if (isWindow) limits[0] += " left by the context window";
  return limits.some(Boolean) && `Budget: ${limits.filter(Boolean).join(", ")}`;
}
