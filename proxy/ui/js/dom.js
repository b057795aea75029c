// Building elements. Strings only ever become text nodes, so no message can turn into markup.

export const $ = (id) => document.getElementById(id);

/** `h("p.note", {title: "…"}, "text", child)`. Children that are null, false or "" are left out. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { dataset, ...rest } = properties ?? {};
  const element = Object.assign(document.createElement(tag), rest);
  Object.assign(element.dataset, dataset);
  if (classes.length) element.classList.add(...classes);
  return fill(element, ...children);
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, ...children);
}

/** Sets an element's children. Those that it has already stay put, and keep their focus and selection. */
export function fill(element, ...children) {
  const wanted = children.flat().filter(Boolean);
  const kept = new Set(wanted);
  for (const child of [...element.childNodes]) if (!kept.has(child)) child.remove();
  let next = element.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else element.insertBefore(child instanceof Node ? child : new Text(child), next);
  }
  return element;
}

/** Reuses elements from one drawing of a pane to the next, for as long as their data is the same. */
export class Drawn {
  #before = new Map();
  #now = new Map();

  /** Call before each drawing. */
  begin() {
    [this.#before, this.#now] = [this.#now, new Map()];
  }

  of(data, draw) {
    const key = JSON.stringify(data);
    this.#now.set(key, this.#before.get(key) ?? draw(data));
    return this.#now.get(key);
  }
}

/** A disclosure whose content is built when it first opens. */
export function disclosure(label, build, open = false) {
  const details = h("details", { open }, h("summary", null, label), open && build());
  if (!open) details.addEventListener("toggle", () => details.append(build()), { once: true });
  return details;
}

export const note = (...words) => h("p.note", null, ...words);

export const placeholder = (title, text, ...rest) =>
  h("div.placeholder", null, h("strong", null, title), h("p", null, text), ...rest);

/** An id on one line. A long one loses its middle, since ids tend to differ at their ends. */
export function idLabel(id) {
  const characters = [...id];
  const end = characters.length > 20 ? characters.splice(-10).join("") : "";
  return h("bdi.id", { title: id }, h("span", null, characters.join("")), end && h("span", null, end));
}
