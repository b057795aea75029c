// What becomes of each turn in a prompt: the next one, or that of a past reply.

export const FATES = {
  window: "In window",
  shortened: "Shortened",
  summarised: "Summarised",
  awaited: "To be summarised",
  recalled: "Recalled",
  replaced: "To be replaced",
  out: "Left out",
};

/** Returns a function from a turn's number to its fate. Turns after the prompt's own have none. */
export function fates(context) {
  const sent = new Set(context.turns.map(({ turn }) => turn));
  const covered = context.summary?.through_turn ?? 0;
  return (turn) => {
    if (turn > context.turn) return null;
    if (turn === context.turn) return context.replaces ? "replaced" : "window";
    const isAwaited = turn > covered && turn <= context.awaited_summary;
    if (sent.has(turn) && !isAwaited) return context.shortened.includes(turn) ? "shortened" : "window";
    if (context.recalled.includes(turn)) return "recalled";
    if (isAwaited) return "awaited";
    return turn <= covered ? "summarised" : "out";
  };
}

/** The turns that recall quotes from, in any conversation: `{conversation, turn}`. */
export function originsOf({ recalled_from, quotes }) {
  const all = (recalled_from ?? quotes).map(({ conversation, turn }) => ({ conversation, turn }));
  return [...new Map(all.map((origin) => [JSON.stringify(origin), origin])).values()];
}

/** Turns and tokens for the main fates. A recalled turn may be in the summary as well. */
export function totals(context) {
  const { summary, awaited_summary: awaited } = context;
  const fateOf = fates(context);
  const sent = context.turns.filter(({ turn }) => ["window", "shortened"].includes(fateOf(turn)));
  let left = 0;
  for (let turn = 1; turn < context.turn; turn++) if (fateOf(turn) === "out") left++;
  return {
    window: { turns: sent.length, tokens: sent.reduce((sum, { tokens }) => sum + tokens, 0) },
    ...(awaited
      ? { awaited: { turns: awaited } }
      : { summarised: { turns: summary?.through_turn ?? 0, tokens: summary?.tokens } }),
    recalled: { turns: originsOf(context).length, tokens: context.recalled_tokens },
    out: { turns: left },
  };
}
