// Downloads a whole transcript as a JSON list of chat messages, which any client can send again.

import * as api from "./api.js";
import { h } from "./dom.js";

const plain = ({ id, created_at, status, turn, tokens, model, ...message }) => message;

export async function download(id) {
  const parts = [];
  for (let page = { has_more: true }; page.has_more;) {
    page = await api.messages(id, { limit: 1000, after: page.last_id });
    for (const message of page.data)
      parts.push(`${parts.length ? "," : ""}\n${JSON.stringify(plain(message))}`);
  }
  const href = URL.createObjectURL(new Blob(["[", parts.join(""), "\n]\n"], { type: "application/json" }));
  h("a", { href, download: `${id}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
