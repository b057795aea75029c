// The server's public API. URLs are relative, so the page works under any path prefix.

import { askForKey, key } from "./key.js";

// A header holds bytes, which fetch takes as Latin-1.
const bytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function request(path, { query = {}, body, headers, ...options } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  for (;;) {
    const sent = key();
    const response = await fetch(`../v1/${path}?${search}`, {
      ...options,
      cache: "no-store",
      body: JSON.stringify(body),
      headers: {
        ...headers,
        ...(body && { "Content-Type": "application/json" }),
        ...(sent && { Authorization: `Bearer ${bytes(sent)}` }),
      },
    }).catch((error) => {
      throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    const { error } = await response.json().catch(() => ({}));
    const message = error?.message ?? `The server answered ${response.status}.`;
    // A provider's 401 passes through without the challenge, and no key of ours would help.
    const challenged = response.status === 401 && response.headers.has("WWW-Authenticate");
    if (!challenged || (sent === key() && !(await askForKey(message)))) {
      throw Object.assign(new Error(message), { status: response.status, code: error?.code });
    }
  }
}

const json = async (path, options) => (await request(path, options)).json();

async function about(id, rest, options) {
  // Browsers resolve these as directories however they are escaped, which would reach another conversation.
  if (id === "." || id === "..") throw new Error(`A browser cannot address the id “${id}”.`);
  return json(`conversations/${encodeURIComponent(id)}${rest}`, options);
}

export const routes = async () => (await json("models")).data.map((model) => model.id);
export const conversations = (query, signal) => json("conversations", { query, signal });
export const conversation = (id) => about(id, "");
export const messages = (id, query, signal) => about(id, "/messages", { query, signal });
export const context = (id, query, signal) => about(id, "/context", { query, signal });
export const rewind = (id, turns) => about(id, "/rewind", { method: "POST", body: { turns } });
export const remove = (id) => about(id, "", { method: "DELETE" });

/** For `catch`: a conversation does not exist until its first message is stored. */
export function nullIfMissing(error) {
  if (error.status !== 404 || error.code !== "not_found") throw error;
  return null;
}

export const chat = (id, model, message, signal) =>
  request("chat/completions", {
    method: "POST",
    headers: { "X-Conversation-Id": bytes(id) },
    body: { model, messages: [message], stream: true },
    signal,
  });
