// What is on screen is named in the URL's fragment, so links, reloads and the Back button work.
//
// A place is `{user}`, or `{id}` with any of `turn`, `message` (to scroll to) and `reply` (to explain).

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const linkTo = (to) => `#${new URLSearchParams(Object.entries(to).filter(([, value]) => value))}`;

/** Opens a place, even the one that the URL names already. */
export function go(to) {
  if (linkTo(to) !== location.hash) history.pushState(null, "", linkTo(to));
  dispatchEvent(new Event("hashchange"));
}

/** Notes in the URL what has changed on screen. */
export const amend = (changes) => history.replaceState(null, "", linkTo({ ...place(), ...changes }));

export const goToTurn = (turn) => go({ ...place(), turn, message: null });
