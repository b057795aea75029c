// Numbers and times, as people read them.

const UNITS = { year: 31536000, month: 2592000, day: 86400, hour: 3600, minute: 60 };
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const absolute = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const number = (value) => value.toLocaleString();

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

export const date = (seconds) => absolute.format(seconds * 1000);

export function ago(seconds) {
  const age = Date.now() / 1000 - seconds;
  const [unit, size] = Object.entries(UNITS).find(([, size]) => age >= size) ?? [];
  return unit ? relative.format(-Math.floor(age / size), unit) : "just now";
}

export const span = (first, last) =>
  first === last ? `turn ${number(first)}` : `turns ${number(first)} to ${number(last)}`;

export const excerpt = (text, length) =>
  text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text;
