// The right pane: what the chosen route would send the model next, or what it was given for a past reply.

import { amend, place } from "./address.js";
import * as api from "./api.js";
import { $, Drawn, fill, placeholder } from "./dom.js";
import { fates } from "./fate.js";
import { dotted, number } from "./format.js";
import { failure, isAbort } from "./notice.js";
import { Queue } from "./queue.js";
import * as route from "./route.js";
import { keepingPlace } from "./scroll.js";
import { ofNext, ofPast } from "./sections.js";
import { markFates } from "./transcript.js";

const TYPING_PAUSE = 250;
const NEXT = "What the model sees next";

const pane = $("context");
const queue = new Queue();
const drawn = new Drawn();
let timer;

export async function load() {
  cancel();
  const { id, reply } = place();
  if (!id) return;
  pane.ariaBusy = "true";
  $("show-next").hidden = !reply;
  try {
    await queue.run((signal) => (reply ? loadPast(id, reply, signal) : loadNext(id, signal)));
  } catch (error) {
    if (!isAbort(error)) showInstead(failure("Could not load the context", error));
  }
}

export function clear() {
  cancel();
  $("show-next").hidden = true;
  showInstead(placeholder("Nothing yet", "The window, the summary and recalled turns appear here."));
}

function cancel() {
  clearTimeout(timer);
  queue.clear();
}

async function loadNext(id, signal) {
  const draft = $("question").value;
  const context = await api.context(id, { route: route.chosen(), q: draft }, signal).catch(api.nullIfMissing);
  if (!context) return clear();
  show(NEXT, context, ofNext(context, draft), fates(context));
}

async function loadPast(id, reply, signal) {
  const context = await api.contextOf(id, reply, signal);
  const title = `Given for turn ${number(context.turn)}`;
  if (!context.recorded) {
    return showInstead(
      placeholder(
        "Not recorded",
        "This reply was imported, resent by a client, or stored by an earlier release.",
      ),
      title,
    );
  }
  // From here on, the transcript's turns are not those that the model was given.
  const end = Math.min(context.turn, context.changed_from ?? Infinity);
  const fateOf = fates(context);
  show(title, context, ofPast(context), (turn) => (turn < end ? fateOf(turn) : null));
}

function show(title, { route, memory }, sections, fateOf) {
  drawn.begin();
  const elements = sections.filter(Boolean).map(section);
  const policy = dotted(`Route ${route}`, `policy ${memory.policy}${memory.recall ? " with recall" : ""}`);
  draw(title, policy, elements, fateOf);
}

function section([drawSection, data]) {
  const element = drawn.of([drawSection.name, data], () => drawSection(data));
  element.dataset.id = drawSection.name;
  return element;
}

const showInstead = (element, title = NEXT) => draw(title, "", element, () => null);

function draw(title, policy, content, fateOf) {
  keepingPlace(pane, () => fill(pane, content));
  pane.ariaBusy = null;
  $("context-title").textContent = title;
  $("policy").textContent = policy;
  markFates(fateOf);
}

function loadSoon() {
  if (place().reply) return;
  clearTimeout(timer);
  timer = setTimeout(load, TYPING_PAUSE);
}

function showNext() {
  amend({ reply: null });
  return load();
}

$("question").addEventListener("input", loadSoon);
$("model").addEventListener("input", loadSoon);
$("route").addEventListener("change", showNext);
$("show-next").onclick = showNext;
