// Calls to the gateway. Paths are relative, so that a proxy may serve it under a prefix.
import { apiKey } from "./settings.js";

const POLL_PATIENCE_MS = 5000;

// `status` is zero if the gateway gave none.
class ApiError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

async function call(path, options) {
  const headers = { "Content-Type": "application/json" };
  if (apiKey()) headers.Authorization = `Bearer ${apiKey()}`;
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ApiError("the server does not answer; is “shoal serve” still running?");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const cause = response.status === 401
    ? "this server needs its API key; enter it in the settings"
    : body?.error?.message ?? `the server answered with HTTP status ${response.status}`;
  throw new ApiError(cause, response.status);
}

export async function get(path) {
  return (await call(path, { signal: AbortSignal.timeout(POLL_PATIENCE_MS) })).json();
}

// Yields the chunks of a chat completion. It throws unless the reply comes to its end.
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true });
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ApiError("the connection broke before the reply ended");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ApiError(chunk.error.message);
      yield chunk;
    }
  }
}
