// Connects, shows the place that the URL names, and watches for what other clients do.

import "./actions.js";
import { amend, go, place } from "./address.js";
import * as api from "./api.js";
import * as chat from "./chat.js";
import * as conversation from "./conversation.js";
import { ask } from "./dialog.js";
import { $ } from "./dom.js";
import { dotted } from "./format.js";
import { failure, isAbort, notify } from "./notice.js";
import * as route from "./route.js";
import { useCaller } from "./saved.js";
import * as sidebar from "./sidebar.js";
import * as user from "./user.js";
import { showPage } from "./view.js";
import { watch } from "./watch.js";
import { welcome } from "./welcome.js";

let isConnected = false;

async function connect() {
  try {
    const [{ tenant, user: holder }] = await Promise.all([api.conversations({ limit: 1 }), route.load()]);
    useCaller(tenant, holder);
    $("tenant").textContent = $("tenant").title = dotted(`Tenant ${tenant}`, holder && `user ${holder}`);
    if (!isConnected) watch({ isSparing: Boolean(holder) });
    isConnected = true;
  } catch (error) {
    if (!isAbort(error)) showPage(failure("Could not connect", error));
    return;
  }
  const listing = sidebar.search();
  if (!location.hash) {
    await listing;
    if (!location.hash) amend({ id: sidebar.list.entries[0]?.id });
  }
  await show();
}

function show() {
  if (!isConnected) return;
  const to = place();
  sidebar.list.markOpen();
  user.close();
  if (to.id) return conversation.open();
  conversation.close();
  return to.user ? user.open(to.user) : showPage(welcome());
}

async function refresh() {
  notify("");
  if (!isConnected) return connect();
  await route.load();
  await Promise.all([sidebar.list.reload(), place().id ? conversation.update({ isForced: true }) : show()]);
}

async function create() {
  const id = await ask({
    title: "New conversation",
    text: "Your first message creates it. An id that is in use opens that conversation.",
    input: {
      label: "Conversation id",
      pattern: ".*\\S.*",
      value: `chat-${Math.random().toString(36).slice(2, 8)}`,
    },
    confirm: "Open",
  });
  if (!id) return;
  go({ id });
  focusChat();
}

function focusChat() {
  $("show-chat").click();
  $("question").focus();
}

$("new").onclick = create;
$("skip").onclick = focusChat;
$("refresh").onclick = refresh;
addEventListener("hashchange", () => {
  $("show-chat").click(); // A narrow screen may be showing another pane.
  show();
});

chat.start(async (id, streamed) => {
  sidebar.list.reload();
  if (id === conversation.openId()) await conversation.update({ isForced: true, streamed });
});
connect();
