// Opens the conversation that the URL names, and wires up the actions on it.

import { linkTo, openId } from "./address.js";
import * as api from "./api.js";
import * as chat from "./chat.js";
import * as context from "./context.js";
import { ask } from "./dialog.js";
import { $, h, placeholder } from "./dom.js";
import { failure, toast } from "./errors.js";
import { download } from "./export.js";
import { count, date, dotted } from "./format.js";
import * as list from "./list.js";
import * as route from "./route.js";
import * as transcript from "./transcript.js";

const SUMMARY_PAUSE = 3000; // A summary is written in the background, after the turn that calls for it.

let turns = 0;

async function refresh() {
  toast("");
  try {
    await route.load();
  } catch (error) {
    return transcript.showInstead(failure("Could not connect", error));
  }
  const found = await list.load();
  if (!openId() && found?.length) history.replaceState(null, "", linkTo(found[0].id));
  await open();
}

function open() {
  const id = openId();
  document.title = dotted(id, "Backscroll");
  $("title").textContent = $("title").title = id || "Inspector";
  describe(null);
  list.markOpen();
  chat.show();
  context.clear();
  transcript.showInstead(id ? h("p.note.loading", null, "Loading…") : welcome());
  if (id) return reload();
}

/** Draws the open conversation as the store has it now. Resolves once the transcript is drawn. */
function reload() {
  const id = openId();
  api
    .conversation(id)
    .catch(() => null) // The transcript reports it.
    .then((conversation) => id === openId() && describe(conversation));
  context.load();
  return transcript.showNewest();
}

function describe(conversation) {
  turns = conversation?.turns ?? 0;
  $("subtitle").textContent = conversation
    ? dotted(count(turns, "turn"), `since ${date(conversation.created_at)}`)
    : "";
  $("actions").disabled = !conversation;
  $("go-to").disabled = $("rewind").disabled = !turns;
}

const welcome = () =>
  placeholder(
    "See what your model remembers",
    "Requests that carry an X-Conversation-Id header appear here.",
    h("button.primary", { onclick: create }, "Start a conversation"),
  );

async function create() {
  const id = await ask("new", { value: `chat-${Math.random().toString(36).slice(2, 8)}` });
  if (!id) return;
  history.pushState(null, "", linkTo(id));
  open();
  focusChat();
}

function focusChat() {
  $("show-chat").click();
  $("question").focus();
}

$("go-to").onclick = async () => {
  const turn = await ask("go-to", { value: 1, max: turns });
  if (turn) await transcript.showTurn(Number(turn));
};

$("rewind").onclick = async () => {
  const id = openId();
  const last = await ask("rewind", { value: 1, max: turns });
  if (!last) return;
  await api.rewind(id, Number(last));
  list.load();
  reload();
};

$("export").onclick = async ({ target }) => {
  if (target.ariaBusy) return;
  target.ariaBusy = "true";
  await download(openId()).finally(() => (target.ariaBusy = null));
};

$("delete").onclick = async () => {
  const id = openId();
  if (!(await ask("delete", { text: `“${id}” is erased with its summary. This cannot be undone.` }))) return;
  await api.remove(id);
  chat.stop();
  history.replaceState(null, "", location.pathname);
  await refresh();
};

$("new").onclick = create;
$("skip").onclick = focusChat;
$("refresh").onclick = refresh;
addEventListener("hashchange", open);

chat.start(async (id, policy) => {
  list.load();
  if (id !== openId()) return;
  await reload();
  if (policy === "summary") context.loadAfter(SUMMARY_PAUSE);
});
refresh();
