// Connects, shows the place that the URL names, and watches for what other clients do.

import "./actions.js";
import { amend, go, place } from "./address.js";
import * as api from "./api.js";
import * as chat from "./chat.js";
import * as conversation from "./conversation.js";
import { ask } from "./dialog.js";
import { $ } from "./dom.js";
import { failure, isAbort, notify } from "./notice.js";
import * as route from "./route.js";
import { useTenant } from "./saved.js";
import * as sidebar from "./sidebar.js";
import * as user from "./user.js";
import { showPage } from "./view.js";
import { welcome } from "./welcome.js";

const WATCH_PAUSE = 2000;

let isConnected = false;
let isWatchFailing = false;

async function connect() {
  try {
    const [{ tenant }] = await Promise.all([api.conversations({ limit: 1 }), route.load()]);
    useTenant(tenant);
    $("tenant").textContent = $("tenant").title = `Tenant ${tenant}`;
  } catch (error) {
    if (!isAbort(error)) showPage(failure("Could not connect", error));
    return;
  }
  isConnected = true;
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

/** Says once that it is failing, and takes that back when it works again. */
async function watch() {
  try {
    if (isConnected && !document.hidden) {
      await Promise.all([conversation.update(), sidebar.catchUp()]);
      if (isWatchFailing) notify("");
      isWatchFailing = false;
    }
  } catch (error) {
    if (isAbort(error)) return;
    if (!isWatchFailing) notify(`This page may be out of date. ${error.message}`);
    isWatchFailing = true;
  } finally {
    setTimeout(watch, WATCH_PAUSE);
  }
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
addEventListener("hashchange", show);

chat.start(async (id, streamed) => {
  sidebar.list.reload();
  if (id === conversation.openId()) await conversation.update({ isForced: true, streamed });
});
connect();
setTimeout(watch, WATCH_PAUSE);
