// Downloads transcripts as JSON lists of chat messages, which any client can send again.

import * as api from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";

const AT_ONCE = 4; // Of a browser's six connections to one server.

const plain = ({ id, created_at, status, turn, tokens, model, ...message }) => message;

export async function downloadConversation(id, progress) {
  download(`${id}.json`, await transcriptOf(id, progress));
}

export async function downloadUser(user, progress) {
  const conversations = [];
  // All are listed first: one that is active meanwhile moves to the front, where a cursor would miss it.
  const listed = await conversationsOf(user);
  while (listed.length) {
    progress(`Exporting ${number(conversations.length + 1)}…`);
    const group = await Promise.all(listed.splice(0, AT_ONCE).map(withMessages));
    conversations.push(...group.filter(({ messages }) => messages));
  }
  download(`${user}.json`, { user, note: await api.note(user), conversations });
}

/** `messages` is null if the conversation has been deleted since it was listed. */
async function withMessages({ id, metadata }) {
  return { id, metadata, messages: await transcriptOf(id).catch(api.nullIfMissing) };
}

export async function conversationsOf(user) {
  const entries = [];
  let cursor = null;
  do {
    const page = await api.conversations({ user, limit: 1000, cursor });
    entries.push(...page.data);
    cursor = page.next_cursor;
  } while (cursor);
  return entries;
}

async function transcriptOf(id, progress) {
  const messages = [];
  let page;
  do {
    page = await api.messages(id, { limit: 1000, after: page?.last_id });
    messages.push(...page.data.map(plain));
    progress?.(`Exporting ${number(messages.length)}…`);
  } while (page.has_more);
  return messages;
}

function download(name, value) {
  const file = new Blob([JSON.stringify(value, null, 1), "\n"], { type: "application/json" });
  const href = URL.createObjectURL(file);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
