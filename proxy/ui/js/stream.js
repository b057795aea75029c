// Reads a streamed chat completion.

import { ApiError } from "./api.js";

const brokeOff = () => new ApiError("The reply broke off.");

/** Yields each delta. Throws if the stream reports an error or stops short. */
export async function* deltas(response) {
  // Some providers ignore `stream`, and answer all at once.
  if (response.headers.get("Content-Type")?.includes("json")) {
    yield (await response.json()).choices?.[0]?.message ?? {};
    return;
  }
  for await (const line of lines(response)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice(5).trim();
    if (data === "[DONE]") return;
    const { error, choices } = JSON.parse(data);
    if (error) throw new ApiError(error.message ?? String(error), null, error.code);
    if (choices?.[0]?.delta) yield choices[0].delta;
  }
  throw brokeOff();
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const next = () =>
    reader.read().catch((error) => {
      throw error.name === "AbortError" ? error : brokeOff();
    });
  let rest = "";
  for (let read = await next(); !read.done; read = await next()) {
    const whole = (rest + read.value).split("\n");
    rest = whole.pop();
    yield* whole;
  }
}
