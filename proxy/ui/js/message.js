// Draws one chat message. Media are named and never loaded.

import { disclosure, gradually, h } from "./dom.js";

const STEP = 20000; // Characters that each "Show more" adds.

export const text = (value, selector = "div.text", first = 2000) =>
  gradually(h(selector, { dir: "auto" }), value, first, STEP, (slice) => [slice]);

export const messageList = (messages) => gradually(h("div"), messages, 100, 100, (some) => some.map(message));

export const speaker = (role, ...body) =>
  h(
    `div.message.${role === "user" ? "asks" : "answers"}`,
    null,
    h("small", null, role),
    h("div", null, ...body),
  );

export function message({ role, content, refusal, audio, reasoning_content, tool_calls, function_call }) {
  const parts = Array.isArray(content) ? content : [{ text: content ?? refusal ?? audio?.transcript ?? "" }];
  const wordsOf = (part) => part.text ?? part.refusal;
  const words = parts.map(wordsOf).filter(Boolean).join("\n");
  const extras = [
    ...parts.filter((part) => wordsOf(part) == null).map((part) => () => media(part)),
    ...(tool_calls ?? (function_call ? [{ function: function_call }] : [])).map((each) => () => call(each)),
  ];
  return speaker(
    role,
    reasoning_content && disclosure("Reasoning", () => text(reasoning_content)),
    words && (role === "tool" || role === "function" ? code(words, "div.code.card") : text(words)),
    extras.length && gradually(h("div.extras"), extras, 20, 100, (some) => some.map((draw) => draw())),
    !words && !extras.length && h("p.note", null, "No text"),
  );
}

const code = (value, selector = "div.code") => text(value, selector, 600);

function call(toolCall) {
  const { name, arguments: json, input } = toolCall.function ?? toolCall.custom ?? {};
  return h("div.card", null, h("small", null, "Calls ", h("b", null, name)), code(json ?? input ?? ""));
}

function media(part) {
  const source = String(part.image_url?.url ?? part.file?.filename ?? "");
  const label = source.startsWith("data:") ? source.slice(5, 50).split(/[;,]/)[0] : source.slice(0, 200);
  return h("div.card", null, h("small", null, h("b", null, part.type), " not loaded"), label && code(label));
}
