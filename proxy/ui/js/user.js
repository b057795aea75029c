// A user's page: usage, note and conversations.

import { go, place } from "./address.js";
import * as api from "./api.js";
import * as chat from "./chat.js";
import { ask } from "./dialog.js";
import { $, fill, h, placeholder } from "./dom.js";
import { conversationsOf, downloadUser } from "./export.js";
import { count, dotted } from "./format.js";
import { ConversationList } from "./list.js";
import { failure, isAbort, onPress } from "./notice.js";
import { Queue } from "./queue.js";
import { saved } from "./saved.js";
import * as sidebar from "./sidebar.js";
import { showView, usageOf } from "./view.js";

const page = $("page");
const queue = new Queue();
const drafts = saved("note");
const list = new ConversationList(page);
let listedUser = null;

export const close = () => queue.clear();

/** If the page is still this user's, its list keeps its length and its place. */
export async function open(id) {
  const isAgain = id === listedUser && list.element.isConnected;
  showView("user", id);
  $("user-actions").disabled = true;
  if (!isAgain) fill(page, h("p.note.loading", null, "Loading…"));
  try {
    await queue.run((signal) => load(id, isAgain, signal));
  } catch (error) {
    if (!isAbort(error)) fill(page, failure("Could not load this user", error));
  }
}

async function load(id, isAgain, signal) {
  const user = await api.user(id, signal).catch(api.nullIfMissing);
  if (!user) return fill(page, placeholder("No such user", `Nothing is stored for “${id}”.`));
  const note = await api.note(id, signal);
  $("user-actions").disabled = false;
  const usage = user.usage ? usageOf(user.usage) : "usage unknown";
  fill($("subtitle"), dotted("User", count(user.conversations, "conversation"), usage));
  fill(page, noteForm(id, note), h("h2", null, "Conversations"), list.element);
  listedUser = id;
  await (isAgain ? list.reload() : list.show({ user: id }));
}

function noteForm(id, stored) {
  const box = h("textarea", { value: drafts.get(id) ?? stored, dir: "auto", ariaLabel: "Note" });
  const status = h("small", { role: "status" });
  function noteChange() {
    const isChanged = box.value !== stored;
    drafts.set(id, isChanged ? box.value : null);
    status.textContent = isChanged ? "Not saved" : "";
  }
  async function save() {
    const { value } = box;
    await api.setNote(id, value);
    stored = value;
    noteChange();
    status.textContent ||= "Saved";
  }
  box.oninput = noteChange;
  noteChange();
  return h(
    "div.user-note",
    null,
    h("h2", null, "Note"),
    h(
      "p.note",
      null,
      "Standing facts and preferences. It is quoted at the start of each of this user's prompts.",
    ),
    box,
    h("footer", null, onPress(h("button.primary", null, "Save note"), save), status),
  );
}

async function erase() {
  const id = place().user;
  const owned = await conversationsOf(id);
  if (id !== place().user) return;
  const text = `This erases the user's note and ${count(owned.length, "conversation")}. It cannot be undone.`;
  if (!(await ask({ title: `Erase the user “${id}”?`, text, confirm: "Erase", isDanger: true }))) return;
  await api.eraseUser(id);
  drafts.set(id, null);
  for (const conversation of owned) chat.forget(conversation.id);
  await sidebar.list.reload();
  if (id === place().user) go({ user: id });
}

onPress($("export-user"), (progress) => downloadUser(place().user, progress));
onPress($("erase-user"), erase);
