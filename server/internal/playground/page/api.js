// Calls the server. Paths are relative to the page, so that it works behind a prefix.

/** A failure, with the API's code if the server gave one. */
export class Failure extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

export const UNREACHABLE = "UNREACHABLE";

const lost = () => new Failure("The connection to the server was lost before the reply ended.", UNREACHABLE);

let authorization = {};

/** Keeps the key, in memory only. A header's value is bytes, so the key goes as its UTF-8. */
export function setKey(key) {
  authorization = { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` };
}

/** Reads an error in KServe's format or OpenAI's. */
function failureIn({ error, code }) {
  return new Failure(error.message ?? error, error.code ?? code);
}

async function call(path, body, signal) {
  const request = body
    ? { method: "POST", headers: { ...authorization, "Content-Type": "application/json" }, body: JSON.stringify(body) }
    : { headers: authorization };
  const response = await fetch(path, { ...request, signal, cache: "no-store" }).catch(() => {
    throw new Failure("The server can’t be reached.", UNREACHABLE);
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  // Anything else is a proxy's.
  throw answer?.error ? failureIn(answer) : new Failure(`The server answered with status ${response.status}.`, UNREACHABLE);
}

export async function fetchCard() {
  const response = await call("v1/models");
  return (await response.json()).data[0];
}

export const sendFeedback = (choice) => call("v1/feedback", choice);

/** Passes a reply's text to onText as it comes, and returns the last event, which has the prediction. */
export async function streamReply(conversation, parameters, signal, onText) {
  const response = await call("models/predict", { instances: [conversation], parameters, stream: true }, signal);
  let last;
  for await (const event of events(response)) {
    if (event.error) throw failureIn(event);
    onText(event.text);
    last = event;
  }
  if (!last?.prediction) throw lost();
  return last;
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(() => {
      throw lost();
    });
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length), keepDigits);
    }
  }
}

// A submission's seed may have more digits than a double holds.
const keepDigits = (name, value, context) => (name === "seed" && Math.abs(value) > Number.MAX_SAFE_INTEGER ? (context?.source ?? value) : value);
