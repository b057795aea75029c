// One question sent from the chat box, and its reply as it streams.
//
// An attempt is plain data: `{id, user, route, question, reply}`, and what has become of it. It is saved
// before it is sent, and dropped only when the transcript has it or the user lets it go.

import * as api from "./api.js";
import { disclosure, h } from "./dom.js";
import { message, speaker } from "./message.js";
import { isAbort } from "./notice.js";
import { saved } from "./saved.js";
import { deltas } from "./stream.js";
import { grow } from "./text.js";
import { following } from "./transcript.js";

const LOOKS = 10; // For a cut-off reply, which the server stores only once it has seen us leave.
const LOOK_PAUSE = 100;

const attempts = saved("attempts");

export const attemptsIn = (id) => attempts.get(id) ?? [];

const save = ({ id }) => attempts.set(id, attempts.get(id));

export const dropAll = (id) => attempts.set(id, null);

export function drop(attempt) {
  const others = attemptsIn(attempt.id).filter((each) => each !== attempt);
  attempts.set(attempt.id, others.length ? others : null);
}

export class Exchange {
  #controller = new AbortController();
  #waiting = h("small.grow");
  #thought = h("div.text", { dir: "auto" });
  #reasoning = disclosure("Reasoning", () => this.#thought, true);
  #reply = h("div.text.streaming", { dir: "auto" });

  constructor(attempt) {
    this.attempt = attempt;
    this.#reasoning.hidden = true;
    this.element = h(
      "article.turn",
      { ariaBusy: "true" },
      h("header", null, h("h3", null, "New turn"), this.#waiting),
      message({ role: "user", content: attempt.question }),
      speaker("assistant", this.#reasoning, this.#reply),
    );
  }

  stop() {
    this.#controller.abort();
  }

  /** Ends with the attempt's outcome noted in it. One that has no `problem` is dropped. */
  async run() {
    const { attempt } = this;
    attempt.problem = `The page closed while route ${attempt.route} was answering.`;
    attempts.set(attempt.id, [...attemptsIn(attempt.id), attempt]);
    const clock = this.#startClock();
    try {
      await this.#send();
    } catch (error) {
      if (attempt.reply.trim()) attempt.isStored = await becomesStored(attempt);
      attempt.problem = problemWith(attempt, error);
    }
    clearInterval(clock);
    if (attempt.problem) save(attempt);
    else drop(attempt);
  }

  async #send() {
    const { attempt } = this;
    const newest = await api.newestMessages(attempt.id, 1).catch(api.nullIfMissing);
    attempt.after = newest?.[0]?.id;
    save(attempt);
    const response = await api.chat(attempt, this.#controller.signal);
    await this.#relay(response);
    attempt.isStored = response.headers.get("X-Memory-Policy") !== "none";
    attempt.problem = attempt.isStored ? null : `Route ${attempt.route} has the policy none.`;
  }

  /** Draws once a frame, however fast the deltas come. */
  async #relay(response) {
    let thought = "";
    let frame = null;
    const draw = () => {
      frame = null;
      this.#reasoning.hidden = !thought;
      grow(this.#thought, thought);
      grow(this.#reply, this.attempt.reply);
    };
    for await (const delta of deltas(response)) {
      thought += delta.reasoning_content ?? delta.reasoning ?? "";
      this.attempt.reply += delta.content ?? delta.refusal ?? "";
      frame ??= requestAnimationFrame(() => (this.element.isConnected ? following(draw) : draw()));
    }
  }

  #startClock() {
    const began = Date.now();
    const tick = () => {
      const seconds = Math.round((Date.now() - began) / 1000);
      this.#waiting.textContent = `Route ${this.attempt.route} is answering · ${seconds} s`;
    };
    tick();
    return setInterval(tick, 1000);
  }
}

function problemWith({ route, isStored }, error) {
  if (isAbort(error)) return isStored ? null : `Route ${route} was stopped.`;
  const cause = [error.status, error.code].filter(Boolean).join(" ");
  return `Route ${route} failed${cause && ` (${cause})`}: ${error.message}`;
}

/** Drops attempts that were stored after all, as when a reload cut them off. Resolves to whether any was. */
export async function dropStored(id) {
  let hasDropped = false;
  for (const attempt of attemptsIn(id)) {
    if (attempt.isStored || !(await isInTranscript(attempt))) continue;
    drop(attempt);
    hasDropped = true;
  }
  return hasDropped;
}

/** Whether the transcript has gained an attempt's question. False if that cannot be found out. */
async function isInTranscript({ id, question, after }) {
  const newest = await api.newestMessages(id, 10).catch(() => []);
  const found = newest.find(
    (each) => each.id === after || (each.role === "user" && each.content === question),
  );
  return Boolean(found) && found.id !== after;
}

async function becomesStored(attempt) {
  for (let look = 0; look < LOOKS; look++) {
    await new Promise((resolve) => setTimeout(resolve, LOOK_PAUSE));
    if (await isInTranscript(attempt)) return true;
  }
  return false;
}
