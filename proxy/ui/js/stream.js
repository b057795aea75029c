// Reads a streamed chat completion.

/** Yields each delta. Throws if the stream reports an error or stops short. */
export async function* deltas(response) {
  for await (const line of lines(response)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice(5).trim();
    if (data === "[DONE]") return;
    const { error, choices } = JSON.parse(data);
    if (error) throw new Error(error.message);
    if (choices?.[0]?.delta) yield choices[0].delta;
  }
  throw new Error("The reply broke off.");
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done;) {
    const whole = (rest + read.value).split("\n");
    rest = whole.pop();
    yield* whole;
  }
}
