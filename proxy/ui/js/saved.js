// What the tab remembers over a reload, such as drafts. Each tenant has its own.

import { notify } from "./notice.js";

let tenant;

export const useTenant = (name) => (tenant = name);

/** One kind of thing, by the id of its conversation or user. Setting null removes it. */
export function saved(kind) {
  const values = new Map(); // Also holds what the browser has no room for.
  const nameOf = (id) => JSON.stringify(["backscroll", tenant, kind, id]);
  return {
    get(id) {
      if (!values.has(id)) values.set(id, JSON.parse(sessionStorage.getItem(nameOf(id))));
      return values.get(id);
    },
    set(id, value) {
      values.set(id, value);
      sessionStorage.removeItem(nameOf(id));
      try {
        if (value !== null) sessionStorage.setItem(nameOf(id), JSON.stringify(value));
      } catch {
        notify("The browser has no room for this text, so a reload would lose it.");
      }
    },
  };
}
