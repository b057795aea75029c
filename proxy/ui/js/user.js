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

export const close = () => queue.clear();

export async function open(id) {
  showView("user", id);
  $("user-actions").disabled = true;
  fill(page, h("p.note.loading", null, "Loading…"));
  try {
    await queue.run((signal) => load(id, signal));
  } catch (error) {
    if (!isAbort(error)) fill(page, failure("Could not load this user", error));
  }
}

async function load(id, signal) {
  const user = await api.user(id, signal).catch(api.nullIfMissing);
  if (!user) return fill(page, placeholder("No such user", `Nothing is stored for “${id}”.`));
  const note = await api.note(id, signal);
  const list = new ConversationList(page);
  $("user-actions").disabled = false;
  fill($("subtitle"), dotted("User", count(user.conversations, "conversation"), usageOf(user.usage)));
  fill(page, noteForm(id, note), h("h2", null, "Conversations"), list.element);
  await list.show({ user: id });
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
