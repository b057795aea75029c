// What the tab remembers over a reload, such as drafts. Each tenant, and each user's token, has its own.

import { notify } from "./notice.js";

let caller;

export const useCaller = (tenant, user) => (caller = [tenant, user]);

/** One kind of thing, by the id of its conversation or user. Setting null removes it. */
export function saved(kind) {
  const values = new Map(); // Also holds what the browser has no room for.
  const prefix = () => `${JSON.stringify(["backscroll", caller, kind])} `;
  const nameOf = (id) => prefix() + id;
  return {
    /** The ids that have something saved. */
    ids() {
      const names = Object.keys(sessionStorage).filter((name) => name.startsWith(prefix()));
      const ids = new Set([...values.keys(), ...names.map((name) => name.slice(prefix().length))]);
      return [...ids].filter((id) => this.get(id) !== null);
    },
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
