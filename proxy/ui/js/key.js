// The API key. It lasts as long as the tab, and travels only in the Authorization header.

import { ask } from "./dialog.js";
import { $ } from "./dom.js";

const NAME = "backscroll.key";
let asking;

export const key = () => sessionStorage.getItem(NAME);

/** Resolves to whether the user gave one. Requests that are refused together share one dialog. */
export function askForKey(refusal) {
  return (asking ??= ask("key", { text: key() ? refusal : "This server needs a key." }).then((given) => {
    asking = null;
    if (given) sessionStorage.setItem(NAME, given);
    $("forget-key").hidden = !key();
    return Boolean(given);
  }));
}

$("forget-key").hidden = !key();
$("forget-key").onclick = () => {
  sessionStorage.removeItem(NAME);
  location.replace(location.pathname);
};
