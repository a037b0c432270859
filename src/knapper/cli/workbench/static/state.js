// All that the page shows comes from `state`. Handlers change it and call `changed`.

// What belongs to one model, and so must not outlive its choice. A null recipe is yet to be found.
export const FOR_ONE_MODEL = Object.freeze({
  source: null, recipe: null, classes: null, inputs: "", outputs: "", mean: "", std: "", colours: "",
  resize: "", cut_head: "", split_outputs: "", constants: "", state: "", op_target: "",
  io: "", quantized_type: "", algorithm: "", time_budget: "", accuracy_goal: "",
});
export const EMPTY_FORM = Object.freeze({ model: null, target: "rk3588", photos: null, effort: "balanced", ...FOR_ONE_MODEL });

export const state = {
  server: null, // the workspace's items, as last polled
  outage: null, // why the last poll failed
  fetched: {}, // by route: {stamp, value or error}
  route: { build: null, tab: "overview" },
  form: { ...EMPTY_FORM },
  modelPaths: null, // the files of the model that the form's options are for
  editedRebuild: null, // the number of the rebuild whose settings the form was filled from
  check: {}, // {key, answer}, for the form as it is
  convertsWhenChecked: false,
  scoring: { photos: null, labels: null, by_folder: false, label_offset: "" },
  exporting: { photos: null, timeLimit: "" },
  uploads: {}, // by picker
  hovered: null, // the drop zone under a drag
  actions: {}, // by name: {busy} or {error}
  folds: {}, // by name: whether it is open
  ticks: {}, // by `keyOf` a build
  comparedWith: {}, // by `keyOf` a build
};

// A number alone could be that of another workspace's build, served on the same port.
export const keyOf = (build) => `${build.id}@${build.created}`;
export const itemOf = (kind, id) => state.server[kind].find((item) => item.id === id);

const listeners = [];
export const onChange = (listener) => listeners.push(listener);

export function changed() {
  for (const listener of listeners) listener();
}

export function set(holder, changes) {
  Object.assign(holder, changes);
  changed();
}

// Runs `work` unless it is running already, as after a double click, and keeps its error.
export async function act(name, work) {
  if (state.actions[name]?.busy) return;
  set(state.actions, { [name]: { busy: true } });
  const outcome = await work().then(() => ({}), (error) => ({ error }));
  set(state.actions, { [name]: outcome });
}

export function go(build, tab = "overview") {
  history.pushState(null, "", build === null ? "#" : `#${build}/${tab}`);
  followAddress();
}

export function followAddress() {
  const [build, tab] = location.hash.slice(1).split("/");
  const route = { build: Number(build) || null, tab: tab ?? "overview" };
  if (route.build !== state.route.build) scrollTo(0, 0);
  set(state, { route });
}

// A reload keeps what the user has chosen.
const LASTING = ["form", "scoring", "ticks", "comparedWith"];

export function remember() {
  const lasting = Object.fromEntries(LASTING.map((key) => [key, state[key]]));
  try {
    sessionStorage.setItem(state.server.workspace, JSON.stringify(lasting));
  } catch {
    // A browser may refuse storage.
  }
}

export function recall() {
  try {
    const saved = JSON.parse(sessionStorage.getItem(state.server.workspace)) ?? {};
    for (const key of LASTING) Object.assign(state[key], saved[key]);
  } catch {
    // As above.
  }
}
