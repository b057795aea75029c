// Looks for what other clients have done: often while something is happening, and seldom when nothing is.

import * as conversation from "./conversation.js";
import { isAbort, notify } from "./notice.js";
import * as sidebar from "./sidebar.js";

const SHORT_PAUSE = 2000;
const LONG_PAUSE = 20000;
const QUIET = 60000; // After this long with no change and no input, the pauses are long.

let activeAt = Date.now();
let isFailing = false;

const noteActivity = () => (activeAt = Date.now());

/** `isSparing` makes every pause long, for a user's token, whose requests may be rationed. */
export async function watch({ isSparing }) {
  let lookedAt = Date.now();
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, SHORT_PAUSE));
    const isResting = isSparing || Date.now() - activeAt > QUIET;
    if (document.hidden || (isResting && Date.now() - lookedAt < LONG_PAUSE)) continue;
    lookedAt = Date.now();
    await look();
  }
}

/** Says once that it is failing, and takes that back when it works again. */
async function look() {
  try {
    const changes = await Promise.all([conversation.update(), sidebar.catchUp()]);
    if (changes.includes(true)) noteActivity();
    if (isFailing) notify("");
    isFailing = false;
  } catch (error) {
    if (isAbort(error)) return;
    if (!isFailing) notify(`This page may be out of date. ${error.message}`);
    isFailing = true;
  }
}

for (const input of ["focus", "pointerdown", "keydown"]) addEventListener(input, noteActivity);
