// The gateway's HTTP API. Addresses are relative, so a proxy may serve it under any path.

const TOKEN = "parl.token";

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** Says "unauthorized" when the gateway wants another token. */
export const gateway = new EventTarget();

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

let skewMs = 0;

/** By the gateway's clock, which a run's times are compared with. */
export const now = () => Date.now() + skewMs;

/** JSON.parse would round a long number, such as the id of an order that is to be approved. */
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  const exact = (_, value, { source } = {}) =>
    typeof value === "number" && /^-?\d{16,}$/.test(source) ? JSON.rawJSON(source) : value;
  return JSON.parse(text, exact);
}

function pathOf(kind, id) {
  if (!id || id === "." || id === "..")
    throw new Refusal(404, `a browser can't ask for a ${kind} named "${id}"`);
  return `${kind}s/${encodeURIComponent(id)}`;
}

export const runPath = (id) => pathOf("run", id);
export const threadPath = (id) => pathOf("thread", id);

/** Names a request, so that sending it again is safe. `randomUUID` would need HTTPS. */
export const newKey = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(13)), (byte) =>
    byte.toString(16).padStart(2, "0"),
  ).join("");

async function request(path, options) {
  const bearer = token.get();
  const headers = { ...options.headers, ...(bearer && { Authorization: `Bearer ${bearer}` }) };
  let response;
  try {
    response = await fetch(path, { ...options, headers, cache: "no-store" });
  } catch (error) {
    throw options.signal?.aborted ? error : new Refusal(0, "the gateway can't be reached");
  }
  // The header is in whole seconds and a little old, so a small difference is no evidence.
  const skew = Date.parse(response.headers.get("date")) + 1000 - Date.now();
  skewMs = Math.abs(skew) > 3000 ? skew : 0;
  if (response.ok) return response;
  const body = await response.json().catch(() => ({})); // A proxy's refusal is not JSON.
  const refusal = new Refusal(response.status, body.error ?? `HTTP ${response.status}`);
  if (response.status === 401 && bearer === token.get()) {
    gateway.dispatchEvent(new CustomEvent("unauthorized", { detail: refusal }));
  }
  throw refusal;
}

export async function get(path, signal, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return parse(await (await request(given.size ? `${path}?${given}` : path, { signal })).text());
}

export async function post(path, body = {}, more = {}) {
  const headers = { "Content-Type": "application/json", ...more };
  const response = await request(path, { method: "POST", headers, body: JSON.stringify(body) });
  return parse((await response.text()) || "null");
}

/** A run's events after the first `seen`, in batches. EventSource could not send the token. */
export async function* events(id, seen, signal) {
  const headers = seen ? { "Last-Event-ID": String(seen) } : {};
  const response = await request(`${runPath(id)}/events`, { headers, signal });
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = piece.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    const data = lines.filter((line) => line.startsWith("data:"));
    if (data.length) yield data.map((line) => JSON.parse(line.slice(5)));
  }
}
