// The left pane: the tenant's conversations, and the search for one.

import { linkTo } from "./address.js";
import * as api from "./api.js";
import { $, fill, h } from "./dom.js";
import { ConversationList } from "./list.js";

const TYPING_PAUSE = 250;

export const list = new ConversationList($("conversations"));
let timer;
let newest; // The most recently active conversation, as last seen.

const filter = () => ({ q: $("words").value.trim(), user: $("owner").value.trim() });

export function search() {
  const { user } = filter();
  $("owner-page").hidden = !user;
  $("owner-page").href = linkTo({ user });
  return list.show(filter());
}

/** Reloads the list if some conversation has been active. A search is too costly to repeat unasked. */
export async function catchUp() {
  const { q, user } = filter();
  if (q) return;
  const now = JSON.stringify((await api.conversations({ user, limit: 1 })).data);
  if (now !== (newest ?? JSON.stringify(list.entries.slice(0, 1)))) await list.reload();
  newest = now;
}

async function suggestUsers() {
  const users = await api.users().catch(() => []); // A user's token may not list them.
  const options = users.map(({ id }) => h("option", { value: id }));
  fill($("users"), options);
}

fill($("conversations"), list.element);
$("owner").onfocus = suggestUsers;
$("owner-page").onclick = () => $("show-chat").click();
$("search").oninput = () => {
  clearTimeout(timer);
  timer = setTimeout(search, TYPING_PAUSE);
};
