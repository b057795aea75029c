// Fetches a range of a transcript: `{messages, hasEarlier, hasLater}`, with the oldest message first.

import * as api from "./api.js";

const PAGE = 100; // Messages.
const MOST = 300;
const LEAD = 20; // Fetched before a message that is gone to.

export const EMPTY = { messages: [], hasEarlier: false, hasLater: false };

/** The ranges of one conversation. `all` includes superseded messages. */
export function ranges(id, all, signal) {
  const forwards = (query) => api.messages(id, { limit: PAGE, ...query, all }, signal);
  const backwards = (query) => forwards({ ...query, order: "desc" });

  const joined = (before, rest) => ({
    messages: [...before.data.toReversed(), ...rest.data],
    hasEarlier: before.has_more,
    hasLater: rest.has_more,
  });

  const newest = async () => joined(await backwards({}), { data: [], has_more: false });

  async function fromTurn(turn) {
    const rest = await forwards({ turn });
    return rest.data.length ? joined(await backwards({ after: rest.first_id, limit: LEAD }), rest) : newest();
  }

  /** The message need not be listed any more. If it was never there, the result is the newest range. */
  async function around(message, countBefore = LEAD, countAfter = 0) {
    try {
      const before = await backwards({ after: message, limit: Math.max(LEAD, countBefore) });
      return joined(before, await forwards({ after: before.first_id, limit: countAfter + PAGE }));
    } catch (error) {
      if (error.status !== 400 || error.code !== "not_found") throw error;
      return newest();
    }
  }

  async function withEarlier({ messages, hasLater }) {
    const before = await backwards({ after: messages[0].id });
    return startOf(joined(before, { data: messages, has_more: hasLater }));
  }

  async function withLater({ messages, hasEarlier }) {
    const rest = await forwards({ after: messages.at(-1).id });
    return endOf({ messages: [...messages, ...rest.data], hasEarlier, hasLater: rest.has_more });
  }

  /** A range as the store has it now, with what has been added after it. It keeps the message `kept`. */
  async function again({ messages }, kept) {
    const position = messages.findIndex((message) => message.id === kept);
    const range = await around(kept, position, messages.length - position);
    return position < MOST / 2 ? startOf(range) : endOf(range);
  }

  return { newest, fromTurn, around, withEarlier, withLater, again };
}

const startOf = (range) =>
  range.messages.length > MOST
    ? { ...range, messages: range.messages.slice(0, MOST), hasLater: true }
    : range;

const endOf = (range) =>
  range.messages.length > MOST
    ? { ...range, messages: range.messages.slice(-MOST), hasEarlier: true }
    : range;
