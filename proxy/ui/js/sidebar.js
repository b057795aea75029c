// The left pane: the tenant's conversations, and the search for one.

import { linkTo } from "./address.js";
import * as api from "./api.js";
import { $, fill, h } from "./dom.js";
import { ConversationList } from "./list.js";

const TYPING_PAUSE = 250;
const MINUTE = 60000;

export const list = new ConversationList($("conversations"));
let timer;
let caughtUpAt = Date.now();

const filter = () => ({ q: $("words").value.trim(), user: $("owner").value.trim() });

export function search() {
  const { user } = filter();
  $("owner-page").hidden = !user;
  $("owner-page").href = linkTo({ user });
  return list.show(filter());
}

/** Reloads the list after any activity, and each minute. A search is too costly to repeat unasked. */
export async function catchUp() {
  const { q, user } = filter();
  if (q) return;
  const { data: newest } = await api.conversations({ user, limit: 1 });
  const hasChanged = JSON.stringify(newest[0]) !== JSON.stringify(list.entries[0]);
  if (!hasChanged && Date.now() - caughtUpAt < MINUTE) return;
  await list.reload();
  caughtUpAt = Date.now();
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
