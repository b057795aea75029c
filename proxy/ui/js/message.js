// Draws one chat message. Media are named and never loaded.

import { disclosure, h, note } from "./dom.js";
import { code, gradually, prose } from "./text.js";

const wordsIn = (part) => part.text ?? part.refusal;

function partsOf({ content, refusal, audio }) {
  return Array.isArray(content) ? content : [{ text: content ?? refusal ?? audio?.transcript ?? "" }];
}

export const wordsOf = (message) => partsOf(message).map(wordsIn).filter(Boolean).join("\n");

export const callsOf = ({ tool_calls, function_call }) =>
  tool_calls ?? (function_call ? [{ function: function_call }] : []);

const nameOf = (call) => (call.function ?? call.custom)?.name;

/** Gives each tool result the name of the function that it answers, if that call is among the messages. */
export function withCallNames(messages) {
  const names = new Map();
  return messages.map((message) => {
    for (const call of callsOf(message)) names.set(call.id, nameOf(call));
    return message.role === "tool" ? { name: names.get(message.tool_call_id), ...message } : message;
  });
}

export const messageList = (messages) =>
  gradually(h("div"), withCallNames(messages), 100, 100, (some) => some.map((each) => message(each)));

export const speaker = (role, ...body) =>
  h(
    `div.message.${role === "user" ? "asks" : "answers"}`,
    null,
    h("small", null, role),
    h("div.body", null, ...body),
  );

/** With `isWhole`, nothing of it is folded away. */
export function message(data, isWhole = false) {
  const { role, status, reasoning_content: reasoning } = data;
  if (status === "erased") return speaker(role, note("Erased"));
  const size = isWhole ? { first: Infinity } : {};
  const words = wordsOf(data);
  if (role === "tool" || role === "function") {
    return speaker(role, card("Result of", data.name, data.tool_call_id, code(words, size)), extras(data));
  }
  const rest = extras(data);
  return speaker(
    role,
    reasoning && disclosure("Reasoning", () => prose(reasoning, size), isWhole),
    words && prose(words, size),
    rest,
    !words && !rest && note("No text"),
  );
}

function extras(data) {
  const files = partsOf(data).filter((part) => wordsIn(part) == null);
  const drawers = [
    ...files.map((part) => () => media(part)),
    ...callsOf(data).map((each) => () => call(each)),
  ];
  return drawers.length && gradually(h("div.extras"), drawers, 20, 100, (some) => some.map((draw) => draw()));
}

const card = (verb, name, id, body) =>
  h("div.card", null, h("small", null, `${verb} `, h("b", null, name), id && ` ${id}`), body);

function call(toolCall) {
  const { arguments: json, input } = toolCall.function ?? toolCall.custom ?? {};
  return card("Calls", nameOf(toolCall), toolCall.id, code(json ?? input ?? ""));
}

function media(part) {
  const source = String(part.image_url?.url ?? part.file?.filename ?? "");
  const label = source.startsWith("data:") ? source.slice(5, 50).split(/[;,]/)[0] : source.slice(0, 200);
  return card("Not loaded:", part.type, null, label && code(label));
}
