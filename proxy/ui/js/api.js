// The server's public API. URLs are relative, so the page works under any path prefix.

import { isLocked, key, lock } from "./key.js";
import { withProgress } from "./notice.js";

const TIMEOUT_SECONDS = 30;

export const BASE_URL = new URL("../v1", location.href).href;

export class ApiError extends Error {
  name = "ApiError";

  constructor(message, status, code) {
    super(message);
    Object.assign(this, { status, code });
  }
}

// A header holds bytes, which fetch takes as Latin-1.
const bytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

const dropped = () => new DOMException("The page needs a new key.", "AbortError");

async function request(path, { query = {}, body, headers, ...options }) {
  if (isLocked()) throw dropped();
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const response = await fetch(`${BASE_URL}/${path}?${search}`, {
    ...options,
    cache: "no-store",
    body: JSON.stringify(body),
    headers: {
      ...headers,
      ...(body && { "Content-Type": "application/json" }),
      ...(key && { Authorization: `Bearer ${bytes(key)}` }),
    },
  }).catch((error) => {
    throw options.signal.aborted ? error : new ApiError("The server cannot be reached.");
  });
  if (response.ok) return response;

  const { error } = await response.json().catch(() => ({}));
  options.signal.throwIfAborted();
  const message = error?.message ?? `The server answered ${response.status}.`;
  // A provider's 401 passes through without the challenge, and no key of ours would help.
  if (response.status === 401 && response.headers.has("WWW-Authenticate")) {
    lock(message);
    throw dropped();
  }
  throw new ApiError(message, response.status, error?.code);
}

async function json(path, { signal, ...options } = {}) {
  const timeout = new AbortController();
  const late = new ApiError(`The server did not answer within ${TIMEOUT_SECONDS} seconds.`);
  const timer = setTimeout(() => timeout.abort(late), TIMEOUT_SECONDS * 1000);
  const either = AbortSignal.any([timeout.signal, signal].filter(Boolean));
  try {
    return await withProgress(request(path, { ...options, signal: either }).then((answer) => answer.json()));
  } finally {
    clearTimeout(timer);
    either.throwIfAborted();
  }
}

function segment(id) {
  // Browsers resolve these as directories however they are escaped, which would reach something else.
  if (id === "." || id === "..") throw new ApiError(`A browser cannot address the id “${id}”.`);
  return encodeURIComponent(id);
}

const onConversation = async (id, rest, options) => json(`conversations/${segment(id)}${rest}`, options);
const onUser = async (id, rest, options) => json(`users/${segment(id)}${rest}`, options);

export const routes = async () => (await json("models")).data.map((model) => model.id);

export const conversations = (query, signal) => json("conversations", { query, signal });
export const conversation = (id, signal) => onConversation(id, "", { signal });
export const messages = (id, query, signal) => onConversation(id, "/messages", { query, signal });
export const newestMessages = async (id, limit) => (await messages(id, { order: "desc", limit })).data;
export const context = (id, body, signal) => onConversation(id, "/context", { method: "POST", body, signal });
export const contextOf = (id, reply, signal) =>
  onConversation(id, `/messages/${segment(reply)}/context`, { signal });
export const rewind = (id, body) => onConversation(id, "/rewind", { method: "POST", body });
export const eraseMessage = (id, message) =>
  onConversation(id, `/items/${segment(message)}`, { method: "DELETE" });
export const eraseConversation = (id) => onConversation(id, "", { method: "DELETE" });

export const users = async () => (await json("users", { query: { limit: 100 } })).data;
export const user = (id, signal) => onUser(id, "", { signal });
export const note = async (id, signal) => (await onUser(id, "/note", { signal })).text ?? "";
export const setNote = (id, text) => onUser(id, "/note", { method: "PUT", body: { text } });
export const eraseUser = (id) => onUser(id, "", { method: "DELETE" });

/** For `catch`: a conversation or a user does not exist until something is stored for it. */
export function nullIfMissing(error) {
  if (error.status !== 404 || error.code !== "not_found") throw error;
  return null;
}

/** It has no time-out of ours: the route has one, and the user can stop it. */
export const chat = ({ id, user, route, question }, signal) =>
  request("chat/completions", {
    method: "POST",
    headers: {
      "X-Conversation-Id": bytes(id),
      "X-Conversation-Mode": "append", // As the preview assumes.
      ...(user && { "X-User-Id": bytes(user) }),
    },
    body: { model: route, messages: [{ role: "user", content: question }], stream: true },
    signal,
  });
