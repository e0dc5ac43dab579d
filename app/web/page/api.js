// Talks to the server, and knows whether it can be reached. Nothing is asked while the page is hidden.

/** @import { Graph, Params } from "./types.js" */

const RETRY = 2000;
const MOST_STREAMS = 4;
/** The server says something every 5 s, and a command waits that long for a silent host. */
const SILENCE = 20_000;

/** Its events are `online`, `offline` and `refused`, which is for a wrong token. */
export const link = new EventTarget();

/** The server has answered, with an error. */
export class Refusal extends Error {}

/** A token is kept for this address and port, so that a link opens in a new tab. Storage may be forbidden. */
export const token = {
  value: "",
  load() {
    try {
      this.value = localStorage.getItem("token") ?? this.value;
    } catch {
      // It then lasts as long as the page.
    }
  },
  /** @param {string} value */
  keep(value) {
    this.value = value;
    try {
      localStorage.setItem("token", value);
    } catch {
      // Likewise.
    }
  },
};

let skew = 0;

/** The time by the ranger's clock, which the records go by. */
export const now = () => Date.now() + skew;

/** @param {string} time */
export function setClock(time) {
  skew = Date.parse(time) - Date.now();
}

/** @param {string} path @param {Params} params Those that are null or empty are left out. */
export function address(path, params) {
  const pairs = Object.entries(params).flatMap(([name, value]) =>
    [value ?? []].flat().map((item) => [name, String(item)]),
  );
  const query = new URLSearchParams(pairs.filter(([, value]) => value !== "")).toString();
  return query ? `${path}?${query}` : path;
}

/**
 * @param {string} path Under `/api/v1/`, with its query.
 * @param {object | null} body With one, it is a POST.
 * @param {AbortSignal | null} signal
 */
export async function request(path, body, signal) {
  const headers = { Authorization: `Bearer ${token.value}`, ...(body && { "Content-Type": "application/json" }) };
  let response;
  try {
    response = await fetch(`/api/v1/${path}`, {
      method: body ? "POST" : "GET",
      headers,
      body: body && JSON.stringify(body),
      signal,
    });
  } catch (cause) {
    if (!signal?.aborted) link.dispatchEvent(new Event("offline"));
    throw new Error("Cairn cannot be reached.", { cause });
  }
  const isJson = response.headers.get("Content-Type") === "application/json";
  // A proxy speaks for a server that has gone.
  link.dispatchEvent(new Event(response.status === 401 ? "refused" : response.ok || isJson ? "online" : "offline"));
  if (response.ok) return response;
  throw isJson ? new Refusal((await response.json()).error) : new Error(`Cairn cannot be reached: ${response.status}`);
}

/** Reads JSON, and keeps every digit of a large integer. @param {string} text @returns {unknown} */
export function parse(text) {
  /** @param {string} _ @param {unknown} value @param {{ source?: string }} [context] */
  const exactly = (_, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "")
      ? BigInt(context?.source ?? 0)
      : value;
  return JSON.parse(text, /\d{16}/.test(text) ? exactly : undefined);
}

/** @template T @param {string} path @param {Params} params @param {AbortSignal | null} signal @returns {Promise<T>} */
export async function get(path, params, signal) {
  return (await request(address(path, params), null, signal)).json();
}

/** @template T @param {string} path @param {object} body @param {AbortSignal | null} signal @returns {Promise<T>} */
export async function post(path, body, signal = null) {
  return (await request(path, body, signal)).json();
}

/** Ends early with `signal`. @param {number} millis @param {AbortSignal} signal @returns {Promise<void>} */
export function sleep(millis, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : millis);
    signal.addEventListener("abort", wake);
  });
}

/**
 * Does `work` again and again until `signal`, while the page can be seen.
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<number>} work Gives the milliseconds to wait. Its signal is also for the page being hidden.
 * @param {(error: Refusal) => void} refused
 * @returns {() => void} Ends the wait, so that the next round is at once.
 */
export function repeat(signal, work, refused) {
  let [round, pause] = [new AbortController(), new AbortController()];
  const hurry = () => pause.abort();
  document.addEventListener("visibilitychange", () => (document.hidden ? round.abort() : hurry()), { signal });
  signal.addEventListener("abort", () => [round, pause].forEach((it) => it.abort()));
  (async () => {
    while (!signal.aborted) {
      [round, pause] = [new AbortController(), new AbortController()];
      let wait = 2 ** 30;
      try {
        if (!document.hidden) wait = Math.min(wait, await work(round.signal));
      } catch (error) {
        if (error instanceof Refusal && !round.signal.aborted) refused(error);
        // A fault of the page's own must not pass for one of the network.
        else if (!round.signal.aborted && !(error instanceof Error && error.message.startsWith("Cairn cannot")))
          reportError(error);
        wait = error instanceof Refusal ? 2.5 * RETRY : RETRY;
      }
      await sleep(wait, pause.signal);
    }
  })();
  return hurry;
}

/**
 * A browser has six connections to a server for all its windows. If streams took them all, nothing else could be asked.
 * @returns {Promise<() => void>} Gives the seat up.
 */
async function takeSeat() {
  // There are no locks without TLS, but on loopback.
  if (!navigator.locks) return () => {};
  for (let seat = 0; seat < MOST_STREAMS; seat++) {
    /** @type {(() => void) | null} */
    const leave = await new Promise((resolve) => {
      navigator.locks.request(`stream ${seat}`, { ifAvailable: true }, (lock) =>
        lock ? new Promise((free) => resolve(() => free(null))) : resolve(null),
      );
    });
    if (leave) return leave;
  }
  throw new Refusal(
    `This browser has room for ${MOST_STREAMS} live streams from Cairn. Close or hide another of its windows.`,
  );
}

/**
 * Gives the lines of a streamed answer, as they come, until it ends.
 * @param {string} path
 * @param {object | null} body
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<string[]>}
 */
export async function* lines(path, body, signal) {
  const leave = await takeSeat();
  let [reader, rest] = [/** @type {ReadableStreamDefaultReader<string> | undefined} */ (undefined), ""];
  try {
    reader = (await request(path, body, signal)).body?.pipeThrough(new TextDecoderStream()).getReader();
    while (reader) {
      const timer = setTimeout(() => reader?.cancel(), SILENCE);
      const part = await reader
        .read()
        .catch(() => null)
        .finally(() => clearTimeout(timer));
      if (!part || part.done) break;
      const whole = (rest + part.value).split("\n");
      rest = whole.pop() ?? "";
      yield whole.filter((line) => line !== "" && !line.startsWith('{"notice":"end"'));
      const end = whole.find((line) => line.startsWith('{"notice":"end"'));
      if (end) throw new Refusal(JSON.parse(end).why);
    }
  } finally {
    reader?.cancel().catch(() => null);
    leave();
  }
  if (!signal.aborted) link.dispatchEvent(new Event("offline"));
  throw new Error("Cairn cannot be reached.");
}

/** Whether there has been a deploy since a graph was read. A status may be older than it. @param {Graph | null} graph @param {{ graph: number | null }} status */
export const isOutdated = (graph, status) => (status.graph ?? 0) > (graph?.graph ?? 0);
