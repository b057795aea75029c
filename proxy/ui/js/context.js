// The pane that shows what the chosen route would send the model next.

import { openId } from "./address.js";
import * as api from "./api.js";
import { chart } from "./chart.js";
import { $, disclosure, fill, h, placeholder } from "./dom.js";
import { loader } from "./errors.js";
import { FATES, totals } from "./fate.js";
import { count, dotted, number } from "./format.js";
import { messageList, text } from "./message.js";
import * as route from "./route.js";
import { markFates, showTurn } from "./transcript.js";

const MAX_QUESTION = 1500; // Characters, as it travels in a URL.
const TYPING_PAUSE = 250;
const WRITING_PAUSE = 2000; // Between looks at a summary that is being written.

const pane = $("context");
const run = loader(pane, "Could not load the context");
let recalls = false;
let timer;

export function load() {
  clearTimeout(timer);
  return run(async (signal) => {
    const query = { route: route.chosen(), q: $("question").value.slice(0, MAX_QUESTION) };
    let context = null;
    try {
      context = await api.context(openId(), query, signal).catch(api.nullIfMissing);
    } finally {
      if (!signal.aborted) show(context);
    }
  });
}

export function clear() {
  clearTimeout(timer);
  run(() => show(null));
}

export function loadAfter(delay) {
  clearTimeout(timer);
  if (openId()) timer = setTimeout(load, delay);
}

function show(context) {
  const opened = [...pane.querySelectorAll("details[open]")].map((details) => details.name);
  fill(pane, context ? [overview, sizes, summary, recall, prompt].map((draw) => draw(context)) : nothing());
  for (const details of pane.querySelectorAll("details")) details.open = opened.includes(details.name);
  recalls = Boolean(context?.memory.recall);
  $("policy").textContent = context
    ? dotted(`Route ${context.route}`, `policy ${context.memory.policy}${recalls ? " with recall" : ""}`)
    : "";
  markFates(context);
  if (context?.summary_status?.state === "writing") loadAfter(WRITING_PAUSE);
}

const section = (title, aside, ...body) =>
  h("section", null, h("header", null, h("h3.grow", null, title), h("small", null, aside)), ...body);

const nothing = () => placeholder("Nothing yet", "The window, the summary and recalled turns appear here.");

const note = (words) => h("p.note", null, words);

function overview(context) {
  const tiles = Object.entries(totals(context)).map(([fate, { turns, tokens }]) => {
    const tile = h(
      "li",
      null,
      h("span", null, FATES[fate]),
      h("b", null, count(turns, "turn")),
      h("small", null, tokens ? count(tokens, "token") : ""),
    );
    tile.dataset.fate = fate;
    return tile;
  });
  return section(
    "History",
    `${number(context.tokens)} of ${count(context.total_tokens, "token")} sent`,
    h("ul.tiles", null, tiles),
    context.memory.policy === "none" && note("This route sends no history and stores nothing."),
    context.gap && h("p.warning", null, `The summary does not yet cover ${count(context.gap, "turn")}.`),
  );
}

const sizes = (context) =>
  context.turns.length + context.earlier_turns.length &&
  section("Tokens per turn", "", chart(context, showTurn));

const summary = ({ summary, summary_status: status }) =>
  status &&
  section(
    "Summary",
    summary && `through turn ${number(summary.through_turn)}`,
    status.state === "due" && note("A summary is due. The next turn on this route starts it."),
    status.state === "writing" && note("A summary is being written."),
    status.error && failure(status),
    summary
      ? text(summary.text, "blockquote.text.summary")
      : status.state === "current" && note("None yet. One is written when turns pass the budget."),
  );

function failure({ state, error }) {
  const cause = [error.status, error.code].filter(Boolean).join(" ");
  const retry = new Date(error.retry_at * 1000).toLocaleTimeString();
  const next = state === "failing" ? ` The first turn after ${retry} tries again.` : "";
  return h("p.warning", null, `${count(error.attempts, "attempt")} failed (${cause}): ${error.message}${next}`);
}

function recall({ memory, recalled, recalled_text }) {
  const links = recalled.map((turn) =>
    h("button.badge", { onclick: () => showTurn(turn) }, `Turn ${number(turn)}`),
  );
  const none = $("question").value.trim()
    ? "No older turn bears on it."
    : "Type a message to see what it brings back.";
  return (
    memory.recall &&
    section(
      "Recalled for your message",
      `up to ${count(memory.recall.max_tokens, "token")}`,
      links.length ? h("div.recalled", null, links) : note(none),
      recalled_text &&
        disclosure("As quoted to the model", () => text(recalled_text, "blockquote.text"), "recall"),
    )
  );
}

const prompt = ({ messages, system_tokens, tokens, context_window }) =>
  section(
    "Whole prompt",
    count(system_tokens + tokens, "token") + (context_window ? ` of ${number(context_window)}` : ""),
    messages.length
      ? disclosure(`${count(messages.length, "message")} before yours`, () => messageList(messages), "prompt")
      : note("Only your message."),
  );

$("question").addEventListener("input", () => recalls && loadAfter(TYPING_PAUSE));
$("model").addEventListener("input", () => loadAfter(TYPING_PAUSE));
$("route").addEventListener("change", () => loadAfter(0));
