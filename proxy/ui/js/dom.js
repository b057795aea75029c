// Building elements. Strings only ever become text nodes, so no message can turn into markup.

export const $ = (id) => document.getElementById(id);

/** `h("p.note", {title: "…"}, "text", child)`. Children that are null, false or "" are left out. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  if (classes.length) element.classList.add(...classes);
  return fill(element, ...children);
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter(Boolean));
  return element;
}

/** Draws a string or an array a slice at a time, so that its length costs nothing until it is asked for. */
export function gradually(element, items, first, step, draw) {
  let shown = 0;
  const more = h("button.more", { onclick: () => show(step) });
  function show(count) {
    const splitsCharacter = items.codePointAt?.(shown + count - 1) > 0xffff;
    more.before(...draw(items.slice(shown, (shown += count + splitsCharacter))));
    if (shown >= items.length) more.remove();
    else more.textContent = `Show more (${(items.length - shown).toLocaleString()} left)`;
  }
  element.append(more);
  show(first);
  return element;
}

/** A disclosure whose content is built when it first opens. */
export function disclosure(label, build, name = "") {
  const details = h("details", { name }, h("summary", null, label));
  details.addEventListener("toggle", () => details.append(build()), { once: true });
  return details;
}

export const placeholder = (title, text, action) =>
  h("div.placeholder", null, h("strong", null, title), h("p", null, text), action);
