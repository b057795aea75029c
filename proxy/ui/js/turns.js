// Groups a run of messages into turns, and draws them.

import { Drawn, fill, h } from "./dom.js";
import { FATES } from "./fate.js";
import { count, date, dotted, number } from "./format.js";
import { callsOf, message, withCallNames } from "./message.js";

const drawn = new Drawn();

const isSuperseded = ({ status }) => status === "superseded";
const isErased = ({ status }) => status === "erased";
const endsTurn = (last) => last.role === "assistant" && !callsOf(last).length;

/** Superseded versions of a turn share its number, so there a new question also starts a group. */
function continues(group, next) {
  const last = group.findLast((each) => !isErased(each)) ?? group[0];
  if (last.turn !== next.turn) return false;
  if (isErased(last) || isErased(next)) return true;
  if (isSuperseded(last) !== isSuperseded(next)) return false;
  return !(isSuperseded(next) && next.role === "user" && last.role === "assistant");
}

function group(messages) {
  const groups = [];
  for (const next of messages) {
    if (groups.length && continues(groups.at(-1), next)) groups.at(-1).push(next);
    else groups.push([next]);
  }
  return groups;
}

/** An element for each turn of a range. A new message for which `isWhole` holds is not folded. */
export function draw({ messages, hasEarlier, hasLater }, isWhole) {
  drawn.begin();
  const groups = group(withCallNames(messages));
  return groups.map((own) => {
    const lacksStart = own === groups[0] && hasEarlier && own[0].role !== "user";
    const lacksEnd = own === groups.at(-1) && hasLater && !endsTurn(own.at(-1));
    const facts = factsOf(own, lacksStart || lacksEnd);
    const element = drawn.of([own[0].id, facts.status], () => article(facts));
    const rows = own.map((each) => drawn.of(each, () => row(each, isWhole(each))));
    return fill(element, drawn.of(facts, header), rows);
  });
}

function factsOf(messages, isPart) {
  const { id, turn, status, created_at, model } = messages.findLast((each) => !isErased(each)) ?? messages[0];
  const tokens = messages.reduce((sum, each) => sum + each.tokens, 0);
  const size = isPart ? "shown in part" : count(tokens, "token");
  return { id, turn, status, details: dotted(size, date(created_at), model) };
}

function article({ turn, status }) {
  const isLive = status === "complete" || status === "interrupted";
  return h(`article.turn.${status}`, { tabIndex: -1, dataset: isLive ? { turn } : {} });
}

const header = ({ turn, status, details }) =>
  h(
    "header",
    null,
    h("h3", null, `Turn ${number(turn)}`),
    h("small.grow", null, details),
    status !== "complete" && h("span.badge.status", null, status),
    h("span.badge.fate"),
  );

/** A message with its buttons, whose clicks `actions.js` handles. */
function row(data, isWhole) {
  const element = message(data, isWhole);
  element.dataset.id = data.id;
  if (isErased(data)) return element;
  const button = (name, label, title) => h("button.quiet", { name, title, value: data.id }, label);
  const explain = data.model && button("explain", "Context", "What the model was given for this reply");
  element.append(h("div.tools", null, button("erase", "Erase", "Erase this message"), explain));
  return element;
}

export function mark(element, fate) {
  element.dataset.fate = fate ?? "";
  element.querySelector(".fate").textContent = FATES[fate] ?? "";
}
