// The open conversation. Keeps its heading, transcript, chat box and context in step with the store.

import { linkTo, place } from "./address.js";
import * as api from "./api.js";
import * as chat from "./chat.js";
import * as context from "./context.js";
import { $, fill, h } from "./dom.js";
import { count, date, dotted } from "./format.js";
import { failure, isAbort } from "./notice.js";
import { Queue } from "./queue.js";
import * as route from "./route.js";
import * as transcript from "./transcript.js";
import { showView, usageOf } from "./view.js";

const queue = new Queue();
let id = null;
let shown; // As the API described it when it was drawn: null if it is missing, undefined until then.

export const openId = () => id;
export const turnCount = () => shown?.turns ?? 0;

/** Shows the conversation and the turn that the URL names. */
export async function open() {
  const to = place();
  if (to.id === id && shown !== undefined) {
    context.load();
    return transcript.show(to);
  }
  close();
  id = to.id;
  showView("conversation", id);
  describe(null);
  transcript.open(id);
  route.open(id);
  chat.open(id);
  try {
    await update({ isForced: true });
  } catch (error) {
    if (!isAbort(error)) transcript.showInstead(failure("Could not load the conversation", error));
  }
}

export function close() {
  queue.clear();
  id = null;
  shown = undefined;
  transcript.open(null);
  context.clear();
}

/** Draws what has changed in the store. `streamed` is the text of a reply that the user has just read. */
export const update = ({ isForced, streamed } = {}) =>
  queue.run(async (signal) => {
    if (!id) return;
    const now = await api.conversation(id, signal).catch(api.nullIfMissing);
    const isFirst = shown === undefined;
    const hasChanged = isFirst || now?.revision !== shown?.revision;
    // A reply is stored just before its stream ends, and would be drawn twice.
    if (!isForced && (!hasChanged || chat.isAnswering())) return;
    describe(now);
    if (isFirst) route.suggest(now?.route);
    context.load();
    await (isFirst ? transcript.show(place()) : transcript.refresh(streamed));
    signal.throwIfAborted();
    chat.follow(now);
    shown = now;
  });

function describe(conversation) {
  $("actions").disabled = !conversation;
  $("go-to").disabled = $("rewind").disabled = !conversation?.turns;
  if (!conversation) return fill($("subtitle"));
  const { turns, created_at, user, usage } = conversation;
  const facts = dotted(count(turns, "turn"), usageOf(usage));
  const owner = user && [h("a", { href: linkTo({ user }), title: "This user's page" }, user), " · "];
  fill($("subtitle"), owner, facts);
  $("subtitle").title = dotted(facts, `since ${date(created_at)}`);
}
