// Sends a picker's files. `state.uploads[name]` is {sending}, {error, files} or {leftOut, joined}.

import { ask, Failure, refresh } from "./server.js";
import { changed, set, state } from "./state.js";

const [TRIES, PAUSE_MS] = [3, 700];
const queues = {};

export const isSending = (name) => Boolean(state.uploads[name]?.sending || state.actions[`drop ${name}`]?.busy);
export const encoded = (path) => path.split("/").map(encodeURIComponent).join("/");

// Files that come during an upload wait for it, and can then join it.
export function upload(picker, files) {
  queues[picker.name] = (queues[picker.name] ?? Promise.resolve()).then(() => send(picker, files));
}

export function unusableBecause(path, others = []) {
  if ([...state.server.sample_suffixes, ...others].some((end) => path.toLowerCase().endsWith(end))) return null;
  return /\.(heic|heif|avif)$/i.test(path) ? "HEIC and AVIF photos can't be read. Save them as JPEG." : "It is neither a picture nor an array.";
}

async function send(picker, given) {
  const { name, kind } = picker;
  const reasons = given.map(({ path }) => kind === "photos" && unusableBecause(path, [".txt"]));
  const files = distinct(given.filter((_, place) => !reasons[place]));
  const leftOut = given.map(({ path }, place) => ({ name: path, error: reasons[place] })).filter((each) => each.error);
  const total = files.reduce((sum, { file }) => sum + file.size, 0);
  const sending = { done: 0, count: files.length, bytes: 0, total, stopper: new AbortController() };
  const earlier = state.uploads[name];
  set(state.uploads, { [name]: { sending } });
  let batch = null;
  try {
    batch = await ask("POST", "batches", { kind });
    const refused = await sendEach(batch, files, sending, kind === "photos");
    const count = files.length - refused.length;
    const made = await ask("POST", `batches/${batch}`, { count, base: picker.addsTo?.() ?? null });
    leftOut.push(...refused, ...made.left_out);
    const error = made.id === null ? new Failure("None of these files can be used.") : null;
    await refresh(() => {
      if (!error) picker.use(made.id, made.added);
      const stillLeftOut = made.added && earlier?.leftOut?.filter((old) => !given.some(({ path }) => path === old.name));
      state.uploads[name] = { error, leftOut: [...(stillLeftOut || []), ...leftOut], joined: !error && made.added };
    });
  } catch (failure) {
    if (batch) ask("DELETE", `batches/${batch}`).catch(() => {}); // or else the server clears it in time
    const error = failure.isOutage ? new Failure("The upload was interrupted, so none of it was kept.") : failure;
    set(state.uploads, { [name]: sending.stopper.signal.aborted ? {} : { error, files: given } });
  }
}

// Files from several folders may share a name, and the server would take the second for a retry.
function distinct(files) {
  const [taken, seen] = [new Set(files.map(({ path }) => path)), new Set()];
  return files.map(({ path, file }) => {
    let free = path;
    for (let count = 2; seen.has(path) && taken.has(free); count++) free = path.replace(/(\.[^./]*)?$/, `~${count}$&`);
    seen.add(path);
    taken.add(free);
    return { path: free, file };
  });
}

// Gives the files that were refused, if the rest are of use without them.
async function sendEach(batch, files, sending, canSpareSome) {
  const [refused, { signal }] = [[], sending.stopper];
  for (const { path, file } of files) {
    const before = sending.bytes;
    const onSent = (sent) => set(sending, { bytes: before + sent });
    for (let tries = 1; ; tries++) {
      try {
        await ask("PUT", `batches/${batch}/${encoded(path)}`, file, { signal, onSent });
        break;
      } catch (failure) {
        if (canSpareSome && failure.status === 400) {
          refused.push({ name: path, error: failure.message });
          break;
        }
        if (!failure.isOutage || signal.aborted || tries === TRIES) throw failure;
        await new Promise((resume) => setTimeout(resume, PAUSE_MS));
      }
    }
    Object.assign(sending, { done: sending.done + 1, bytes: before + file.size });
    changed();
  }
  return refused;
}
