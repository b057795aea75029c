// What can be done to the open conversation. Each action fixes its target first, and names it when it asks.

import { amend, go, goToTurn } from "./address.js";
import * as api from "./api.js";
import * as chat from "./chat.js";
import * as context from "./context.js";
import { openId, turnCount, update } from "./conversation.js";
import { ask } from "./dialog.js";
import { $, h } from "./dom.js";
import { downloadConversation } from "./export.js";
import { excerpt, number, span } from "./format.js";
import { wordsOf } from "./message.js";
import { onPress } from "./notice.js";
import { list } from "./sidebar.js";
import { messageWith } from "./transcript.js";

const QUOTED_TURNS = 5;

const redraw = () => Promise.all([update(), list.reload()]);

async function goTo() {
  const input = { label: "Turn number", type: "number", min: 1, max: turnCount(), value: 1 };
  const turn = await ask({ title: "Go to turn", input, confirm: "Go" });
  if (turn) goToTurn(Number(turn));
}

async function rewind() {
  const id = openId();
  const [newest] = await Promise.all([api.newestMessages(id, 100), update()]);
  if (id !== openId() || !newest.length) return;
  const [last] = newest;
  const turns = await ask({
    title: `Rewind “${id}”`,
    input: { label: "Turns to take back", type: "number", min: 1, max: last.turn, value: 1 },
    explain: (turns) => rewound(newest, last.turn - turns + 1, last.turn),
    confirm: "Rewind",
  });
  if (!turns) return;
  await api.rewind(id, { turns: Number(turns), last_message_id: last.id }).finally(redraw);
}

/** Names the turns that a rewind would take, and quotes the newest of their questions. */
function rewound(newest, first, last) {
  const asked = newest.filter(({ role, turn }) => role === "user" && turn >= first);
  const questions = new Map(asked.map((message) => [message.turn, excerpt(wordsOf(message), 80)]));
  const lines = [...questions].slice(0, QUOTED_TURNS).reverse();
  return [
    h("p", null, `This supersedes ${span(first, last)}: still stored, but never sent to the model again.`),
    ...lines.map(([turn, words]) => h("p.quoted", null, h("b", null, `${number(turn)} `), words)),
  ];
}

async function eraseConversation() {
  const id = openId();
  const text = "It is erased with its summary. This cannot be undone.";
  if (!(await ask({ title: `Delete “${id}”?`, text, confirm: "Delete", isDanger: true }))) return;
  await api.eraseConversation(id);
  chat.forget(id);
  const position = list.entries.findIndex((entry) => entry.id === id);
  await list.reload();
  const neighbour = list.entries[Math.max(0, position)] ?? list.entries.at(-1);
  if (id === openId()) go({ id: neighbour?.id });
}

async function eraseMessage(message) {
  const id = openId();
  const isSure = await ask({
    title: `Erase this ${message.role} message from turn ${number(message.turn)} of “${id}”?`,
    text: [
      h("span.quoted", null, excerpt(wordsOf(message), 200)),
      "Its copies go too, and any summary that held it. This cannot be undone.",
    ],
    confirm: "Erase",
    isDanger: true,
  });
  if (isSure) await api.eraseMessage(id, message.id).finally(redraw);
}

function explain(reply) {
  amend({ reply: reply.id });
  $("show-context").click();
  return context.load();
}

$("go-to").onclick = goTo;
onPress($("rewind"), rewind);
onPress($("export"), (progress) => downloadConversation(openId(), progress));
onPress($("delete"), eraseConversation);
$("turns").onclick = ({ target }) => {
  if (target.name === "erase") eraseMessage(messageWith(target.value));
  if (target.name === "explain") explain(messageWith(target.value));
};
