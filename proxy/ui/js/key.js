// The API key. It lasts as long as the tab, and travels only in the Authorization header.
//
// A page has one key for its whole life, and a new key loads a new page. So nothing that was begun
// or shown under one key can be finished or seen under another.

import { $ } from "./dom.js";

const NAME = "backscroll.key";

export const key = sessionStorage.getItem(NAME);

export const isLocked = () => $("app").hidden;

/** Replaces the whole page with the prompt for a key. */
export function lock(refusal) {
  hide();
  $("refusal").textContent = key ? refusal : "This server needs a key.";
  $("lock").hidden = false;
  $("key").focus();
}

function hide() {
  document.querySelector("dialog")?.close();
  document.title = "Backscroll";
  $("app").hidden = true;
}

function restart() {
  hide();
  location.reload();
}

$("lock").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem(NAME, $("key").value.trim());
  $("lock").reset();
  restart();
};

$("forget-key").hidden = !key;
$("forget-key").onclick = () => {
  sessionStorage.clear();
  history.replaceState(null, "", location.pathname);
  restart();
};

// The Back button can revive a page whose key has since been forgotten or replaced.
addEventListener("pageshow", () => sessionStorage.getItem(NAME) !== key && restart());
