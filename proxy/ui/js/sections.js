// The sections of the context pane. Each is `[draw, data]`, so that it is drawn again only if its data changes.

import { goToTurn, linkTo, place } from "./address.js";
import { chart } from "./chart.js";
import { disclosure, h, note } from "./dom.js";
import { FATES, fates, totals } from "./fate.js";
import { count, number, span } from "./format.js";
import { messageList } from "./message.js";
import { prose } from "./text.js";

const opened = new Set(); // The disclosures that the user has opened, by name.

/** For the next prompt, whose question is `draft`. */
export function ofNext(context, draft) {
  const { memory, summary_status: status, awaited_summary: awaited, messages, context_window } = context;
  const size = context.system_tokens + context.tokens;
  return [
    ...historySections(context, remarksOnNext(context)),
    context.note && [userNote, context.note],
    status && [summary, { summary: context.summary, status, awaited }],
    memory.recall && [recall, recallOf(context, draft)],
    [prompt, { messages, size, context_window, awaited }],
  ];
}

export function ofPast(context) {
  return [
    ...historySections(context, remarksOnPast(context)),
    context.had_note && [userNote, null],
    context.summary && [summary, { summary: context.summary, status: {} }],
    context.quotes.length && [pastRecall, context.quotes],
    context.messages.length && [windowMessages, context.messages],
  ];
}

function historySections(context, remarks) {
  const fateOf = fates(context);
  const sizes = [...context.earlier_turns, ...context.turns].sort((a, b) => a.turn - b.turn);
  const turns = sizes.map((size) => ({ ...size, fate: fateOf(size.turn) }));
  const tokens = context.awaited_summary ? null : context.tokens;
  return [
    [overview, { totals: totals(context), tokens, remarks: remarks.filter(Boolean) }],
    turns.length && [sizeChart, { turns, budget: budgetOf(context, turns) }],
  ];
}

function remarksOnNext({ memory, gap, awaited_summary, replaces, turn, shortened }) {
  return [
    memory.policy === "none" && "This route sends no history and stores nothing.",
    gap && !awaited_summary && `The summary does not yet cover ${count(gap, "turn")}.`,
    replaces && `Your message repeats the question of turn ${number(turn)}, and replaces that turn.`,
    ...shortened.map((turn) => `Turn ${number(turn)} alone is over the budget, so it is shortened.`),
  ];
}

function remarksOnPast({ shortened, changed_from: changed, turn }) {
  return [
    ...shortened.map((turn) => `Turn ${number(turn)} alone was over the budget, so it was shortened.`),
    changed && changed < turn && `The transcript has since changed from turn ${number(changed)} on.`,
  ];
}

/** The policy's limits, or the context window's where that is the tighter. */
function budgetOf({ memory, room }, turns) {
  const allowed = turns.slice(-memory.turns || 0).reduce((sum, { tokens }) => sum + tokens, 0);
  const isWindow = room !== null && memory.policy !== "none" && room < (memory.max_tokens ?? allowed);
  return { tokens: isWindow ? room : memory.max_tokens, turns: memory.turns, isWindow };
}

function recallOf({ memory, recalled_from: origins, recalled_text: text }, draft) {
  const whyNone = draft.trim() ? "No older turn bears on it." : "Type a message to see what it brings back.";
  return { limit: memory.recall.max_tokens, origins, text, whyNone: text ? null : whyNone };
}

const section = (title, aside, ...body) =>
  h("section", null, h("header", null, h("h3.grow", null, title), h("small", null, aside)), ...body);

const warning = (words) => h("p.warning", null, words);

const quotation = (text) => prose(text, { tag: "blockquote" });

/** It stays open when its section is drawn again. */
function lasting(name, label, build) {
  const details = disclosure(label, build, opened.has(name));
  details.addEventListener("toggle", () => (details.open ? opened.add(name) : opened.delete(name)));
  return details;
}

function overview({ totals, tokens, remarks }) {
  const tiles = Object.entries(totals).map(([fate, { turns, tokens }]) =>
    h(
      "li",
      { dataset: { fate } },
      h("span", null, FATES[fate]),
      h("b", null, count(turns, "turn")),
      h("small", null, tokens && count(tokens, "token")),
    ),
  );
  const sent = tokens !== null && `${count(tokens, "token")} sent`;
  return section("History", sent, h("ul.tiles", null, tiles), remarks.map(warning));
}

const sizeChart = ({ turns, budget }) => section("Tokens per turn", "", chart(turns, budget));

const userNote = (text) =>
  section("User's note", "", text ? quotation(text) : note("It was given. Only today's wording is kept."));

function summary({ summary, status, awaited }) {
  const waits = awaited && `The next turn waits up to 10 seconds for a summary of ${span(1, awaited)}.`;
  const isAbsent = !summary && status.state === "current";
  return section(
    "Summary",
    summary && `through turn ${number(summary.through_turn)}`,
    status.state === "due" && !awaited && note("A summary is due. The next turn on this route starts it."),
    status.state === "writing" && note("A summary is being written."),
    waits && note(waits),
    status.error && failure(status),
    isAbsent && note("None yet. One is written when turns pass the budget."),
    summary && (summary.text === null ? note("It has since been erased.") : quotation(summary.text)),
  );
}

function failure({ state, error }) {
  const cause = [error.status, error.code].filter(Boolean).join(" ");
  const retry = new Date(error.retry_at * 1000).toLocaleTimeString();
  const next = state === "failing" ? ` The first turn after ${retry} tries again.` : "";
  return warning(`${count(error.attempts, "attempt")} failed (${cause}): ${error.message}${next}`);
}

const recall = ({ limit, origins, text, whyNone }) =>
  section(
    "Recalled for your message",
    `up to ${count(limit, "token")}`,
    text ? h("div.recalled", null, origins.map(origin)) : note(whyNone),
    text && lasting("recall", "As quoted to the model", () => quotation(text)),
  );

const pastRecall = (quotes) =>
  section(
    "Recalled",
    "",
    quotes.flatMap((quote) => [
      h("div.recalled", null, origin(quote), h("small", null, quote.role)),
      quote.text === null ? note("It has since been erased.") : quotation(quote.text),
    ]),
  );

function origin({ conversation: id, turn }) {
  const label = `Turn ${number(turn)}`;
  if (id === null) return h("span.badge", null, `${label} of another conversation`);
  if (id === place().id) return h("button.badge", { onclick: () => goToTurn(turn) }, label);
  return h("a.badge", { href: linkTo({ id, turn }) }, `${label} of ${id}`);
}

const prompt = ({ messages, size, context_window, awaited }) =>
  section(
    awaited ? "Whole prompt, if the summary is late" : "Whole prompt",
    count(size, "token") + (context_window ? ` of ${number(context_window)}` : ""),
    messages.length
      ? lasting("prompt", `${count(messages.length, "message")} before yours`, () => messageList(messages))
      : note("Only your message."),
  );

const windowMessages = (messages) =>
  section(
    "The window, as it was stored then",
    "",
    lasting("window", count(messages.length, "message"), () => messageList(messages)),
  );
