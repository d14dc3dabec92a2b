// Talks to the agent. The token travels in a header, never in a URL.

const tokenKey = "muster.token";
/** The agent sends something every second, and waits up to 7 s for a server before it starts. */
const silenceMs = 3000, startMs = 10_000, retryMs = 1000;
/** Until the first snapshot is whole, the page claims nothing. An agent takes many seconds to fetch and count a million instances. */
const loadMs = 120_000;
/** With more instances than this, the agent sends only those that are not passing, and counts the rest. */
const maxInstances = 20_000;
const pollMs = 2000, freshMs = 8000;

export const token = () => sessionStorage.getItem(tokenKey) ?? "";
/** @param {string} secret */
export const setToken = (secret) => sessionStorage.setItem(tokenKey, secret);

class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(status === 403 ? `The token was refused: ${message}` : `The agent says: ${message}`);
    this.status = status;
  }
}

/** @param {unknown} error */
const explain = (error) => (error instanceof Refusal ? error.message : "The agent does not answer");

/** @param {string} path @param {AbortSignal} signal */
async function get(path, signal) {
  const response = await fetch(`../v1/${path}`, { signal, cache: "no-store", redirect: "error", headers: token() ? { "X-Consul-Token": token() } : {} });
  // An unhealthy cluster describes itself under a 429.
  if (response.ok || response.headers.get("Content-Type") === "application/json") return response;
  // A folder with no keys is a 404 that has an index.
  if (response.status === 404 && response.headers.has("X-Consul-Index")) return Response.json([]);
  throw new Refusal(response.status, await response.text());
}

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * @typedef {object} Follower
 * @property {(changes: Changes, whole: boolean) => void} apply
 * @property {(reason: string) => void} doubt What was applied may no longer be true, until the next apply.
 */

/** Follows every instance until signal aborts, and reconnects by itself. @param {Follower} follower @param {AbortSignal} signal */
export async function follow(follower, signal) {
  while (!signal.aborted) {
    try {
      for await (const { kind, data } of events(signal)) {
        if (kind === "snapshot" || kind === "changes") follower.apply(data, kind === "snapshot");
        else if (kind === "stale") follower.doubt(`The agent says: ${data.Reason}`);
        else if (kind === "error") throw new Refusal(data.Code, data.Message);
      }
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof Refusal && error.status === 403) follower.apply({ Instances: [], Removed: [] }, true);
      follower.doubt(explain(error));
    }
    await sleep(retryMs);
  }
}

/** Yields the events of one connection, and throws when it ends. @param {AbortSignal} signal */
async function* events(signal) {
  const connection = new AbortController();
  /** @template T @param {number} ms @param {Promise<T>} promise */
  const within = (ms, promise) => {
    const watchdog = setTimeout(() => connection.abort(), ms);
    return promise.finally(() => clearTimeout(watchdog));
  };
  try {
    const response = await within(loadMs, get(`health/stream?limit=${maxInstances}`, AbortSignal.any([signal, connection.signal])));
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let kind = "", line = "", patience = loadMs; reader; ) {
      const { value } = await within(patience, reader.read());
      if (value === undefined || signal.aborted) break;
      const [rest, ...starts] = value.split("\n");
      line += rest;
      for (const start of starts) {
        if (line.startsWith("event: ")) kind = line.slice("event: ".length);
        if (line.startsWith("data: ")) {
          patience = silenceMs;
          yield { kind, data: JSON.parse(line.slice("data: ".length)) };
        }
        line = start;
      }
    }
    throw new Error("the stream ended");
  } finally {
    connection.abort();
  }
}

/** Keeps the answers of the routes that are not streamed, and asks again for as long as the page wants them. */
export class Polls {
  /** @type {Map<string, {value?: unknown, error?: string, answered: number, due: number, wanted: boolean, stop: AbortController}>} */
  #polls = new Map();
  #changed;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
  }

  /** Gives a route's answer if that is recent, or its error. @template T @param {string} path @returns {{value?: T, error?: string}} */
  read(path) {
    const poll = this.#polls.get(path) ?? { answered: 0, due: 0, wanted: true, stop: new AbortController() };
    this.#polls.set(path, poll);
    poll.wanted = true;
    const asked = performance.now();
    if (asked >= poll.due) {
      poll.due = Infinity;
      get(path, AbortSignal.any([poll.stop.signal, AbortSignal.timeout(startMs)]))
        .then((response) => response.json())
        .then((value) => ({ value, error: undefined }), (error) => ({ value: undefined, error: explain(error) }))
        .then((outcome) => {
          const answered = performance.now();
          Object.assign(poll, outcome, { answered, due: answered + pollMs });
          this.#changed();
        });
    }
    return { value: asked - poll.answered < freshMs ? /** @type {T} */ (poll.value) : undefined, error: poll.error };
  }

  /** Forgets the routes that were not read since the last sweep. */
  sweep() {
    for (const [path, poll] of this.#polls) {
      if (!poll.wanted) {
        poll.stop.abort();
        this.#polls.delete(path);
      }
      poll.wanted = false;
    }
  }
}
