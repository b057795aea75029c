// Keeps the reader's place while a scrolled pane changes. Its landmarks are the elements with a `data-id`.

const NEAR = 40; // Pixels.

export const isAtEnd = (pane) => pane.scrollHeight - pane.scrollTop - pane.clientHeight < NEAR;

export const scrollToEnd = (pane) => (pane.scrollTop = pane.scrollHeight);

const landmarks = (pane) => [...pane.querySelectorAll("[data-id]")];

export function inView(pane) {
  const { top, bottom } = pane.getBoundingClientRect();
  return landmarks(pane).filter((element) => {
    const box = element.getBoundingClientRect();
    return box.bottom > top && box.top < bottom;
  });
}

/** Makes a change, then scrolls so that the first landmark in view that outlives it has not moved. */
export function keepingPlace(pane, change) {
  const { scrollTop } = pane;
  const tops = inView(pane).map((element) => [element.dataset.id, element.getBoundingClientRect().top]);
  change();
  pane.scrollTop = scrollTop;
  const now = new Map(landmarks(pane).map((element) => [element.dataset.id, element]));
  const [id, top] = tops.find(([id]) => now.has(id)) ?? [];
  if (id) pane.scrollTop += now.get(id).getBoundingClientRect().top - top;
}
