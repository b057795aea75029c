// What becomes of each turn in the next prompt.

export const FATES = { window: "In window", summarised: "Summarised", recalled: "Recalled", out: "Left out" };

export function fateOf(context, turn) {
  if (turn >= context.first_turn) return "window";
  if (context.recalled.includes(turn)) return "recalled";
  return turn <= context.summary?.through_turn ? "summarised" : "out";
}

/** Turns and tokens for each fate. A recalled turn may be in the summary as well. */
export function totals({ first_turn, total_turns, turns, summary, recalled, recalled_tokens }) {
  const covered = summary?.through_turn ?? 0;
  return {
    window: {
      turns: total_turns + 1 - first_turn,
      tokens: turns.reduce((sum, turn) => sum + turn.tokens, 0),
    },
    summarised: { turns: covered, tokens: summary?.tokens },
    recalled: { turns: recalled.length, tokens: recalled_tokens },
    out: { turns: first_turn - 1 - covered - recalled.filter((turn) => turn > covered).length },
  };
}
