// The page for a tenant that has no conversations: how to make the first.

import { BASE_URL } from "./api.js";
import { $, h, placeholder } from "./dom.js";
import { key } from "./key.js";
import { isGlob, names } from "./route.js";

const quoted = JSON.stringify;

const example = (model) => `from openai import OpenAI

client = OpenAI(base_url=${quoted(BASE_URL)}, api_key=${quoted(key ? "YOUR_KEY" : "unused")})
client.chat.completions.create(
    model=${quoted(model)},
    messages=[{"role": "user", "content": "My name is Ada."}],
    extra_headers={"X-Conversation-Id": "first"},
)`;

export const welcome = () =>
  placeholder(
    "See what your model remembers",
    ["Point a client at ", h("code", null, BASE_URL), " and name a conversation. It appears here."],
    h("pre.code.card", { tabIndex: 0 }, example(names().find((name) => !isGlob(name)) ?? "MODEL")),
    h("button.primary", { onclick: () => $("new").click() }, "Start a conversation"),
  );
