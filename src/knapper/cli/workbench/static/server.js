// Requests, and the poll that keeps `state.server` current.

import { changed, recall, set, state } from "./state.js";

const [BUSY_POLL_MS, IDLE_POLL_MS, LONGEST_POLL_MS] = [400, 3000, 10000];

// `message` is in English, from the server or from strings.js, and is translated when it is shown.
export class Failure extends Error {
  constructor(message, isOutage = false) {
    super(message);
    this.isOutage = isOutage;
  }
}

function failureOf({ status, response }) {
  if (response?.error) return Object.assign(new Failure(response.error), { status });
  if (status === 403) return new Failure("The workbench was restarted. Open the new address that it printed.", true);
  if (status === 413) return new Failure("The request is too large.");
  if (status) return new Failure("The workbench failed on this request. Its terminal tells why.");
  return new Failure("The workbench doesn't answer. Is `knapper ui` still running?", true);
}

// Unlike `fetch`, an XMLHttpRequest tells how much it has sent.
export function ask(method, route, body, { signal, timeout = 0, onSent } = {}) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    request.open(method, `api/${route}`);
    request.timeout = timeout;
    if (onSent) request.upload.onprogress = (event) => onSent(event.loaded);
    request.onloadend = () => {
      if (request.response?.chinese) addMessages(request.response.chinese);
      request.status === 200 ? resolve(request.response) : reject(failureOf(request));
    };
    signal?.throwIfAborted();
    signal?.addEventListener("abort", () => request.abort());
    if (body && !(body instanceof Blob)) request.setRequestHeader("Content-Type", "application/json");
    request.send(body instanceof Blob ? body : JSON.stringify(body));
  });
}

// What a view needs beyond the poll. It is asked for once for each stamp, and is empty until it comes.
export function fetched(route, stamp = null) {
  if (state.fetched[route]?.stamp !== stamp) {
    const entry = (state.fetched[route] = { stamp });
    ask("GET", route).then((value) => set(entry, { value }), (error) => set(entry, { error }));
  }
  return state.fetched[route];
}

let [nextPoll, asked, answered] = [0, 0, 0];

// `andThen` changes the state before the page is drawn from the new items.
export async function refresh(andThen = () => {}) {
  const turn = ++asked;
  try {
    const server = await ask("GET", "state", undefined, { timeout: LONGEST_POLL_MS });
    if (turn > answered) take(server);
    answered = Math.max(answered, turn);
  } catch (error) {
    if (turn > answered) state.outage = error;
  }
  const isBusy = (build) => [build, ...Object.values(build.tasks)].some((each) => each.state === "running");
  clearTimeout(nextPoll);
  nextPoll = setTimeout(refresh, state.outage || state.server?.builds.some(isBusy) ? BUSY_POLL_MS : IDLE_POLL_MS);
  andThen();
  changed();
}

function take(server) {
  const isFirst = !state.server;
  Object.assign(state, { server, outage: null });
  if (isFirst) recall();
  for (const [route, entry] of Object.entries(state.fetched)) if (entry.error?.isOutage) delete state.fetched[route];
  if (state.check.error?.isOutage) state.check = {};
}
