// Work on a finished build. The server keeps it, so it outlasts a change of tab and a reload.

import { actionError, button, endingView, errorNote, isBusy, stagesView, waiting } from "./controls.js";
import { ask, fetched, refresh } from "./server.js";
import { act } from "./state.js";

const actionOf = (build, name) => `task ${build.id} ${name}`;

export const isRunning = (build, name) => isBusy(actionOf(build, name)) || build.tasks[name]?.state === "running";

export function actOn(build, name, work) {
  return act(actionOf(build, name), async () => {
    await work();
    await refresh();
  });
}

export function resultOf(build, name) {
  const task = build.tasks[name];
  return task?.state === "done" ? fetched(`builds/${build.id}/tasks/${name}`, task.started) : {};
}

// Its progress, its error, or what `draw` makes of its result.
export function taskView(build, name, draw) {
  const [task, refusal] = [build.tasks[name], actionError(actionOf(build, name))];
  if (task?.state === "running") {
    const cancel = () => actOn(build, name, () => ask("POST", `builds/${build.id}/tasks/${name}/cancel`));
    return [stagesView(task), refusal, el("p", button("Cancel", cancel))];
  }
  if (isRunning(build, name)) return waiting(t("Waiting to start…"));
  if (refusal || !task) return refusal;
  if (task.state !== "done") return endingView(task);
  const { value, error } = resultOf(build, name);
  return value ? draw(value) : error ? errorNote(error.message) : waiting(t("Loading…"));
}
