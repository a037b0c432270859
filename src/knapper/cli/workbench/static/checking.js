// Keeps a check of the form as it is, and starts the build once that allows it.

import { ask, refresh } from "./server.js";
import { act, changed, go, itemOf, state } from "./state.js";
import { isSending } from "./uploading.js";

const TYPING_PAUSE_MS = 500;
const PICKERS = ["model", "classes", "photos"];
const answers = new Map(); // by key
let stopper = new AbortController();

export const requestOf = (form) => ({ ...form, recipe: form.recipe ?? "" });
const keyOfForm = () => JSON.stringify({ ...state.form, effort: null });

// Why there is nothing to check or convert yet.
export function whatIsMissing() {
  const model = itemOf("models", state.form.model);
  if (PICKERS.some(isSending)) return "Wait for the upload to finish.";
  if (PICKERS.some((name) => state.uploads[name]?.error)) return "An upload has failed. Try it again, or dismiss it.";
  if (!model) return "Choose a model first.";
  return model.models?.length > 1 && state.form.source === null ? "Choose which model to convert." : null;
}

export const allowsBuilding = (answer) => !answer.error && !answer.refusal && answer.check.convertible;

export function followForm() {
  const key = whatIsMissing() ? null : keyOfForm();
  if (key !== state.check.key) {
    stopper.abort();
    state.check = { key, answer: answers.get(key) };
    state.convertsWhenChecked = false;
    if (!state.actions.convert?.busy) state.actions.convert = {};
    const { signal } = (stopper = new AbortController());
    if (key && !state.check.answer) setTimeout(() => signal.aborted || check(signal), TYPING_PAUSE_MS);
  }
}

export function checkAgain() {
  answers.delete(state.check.key);
  state.check = {};
  changed();
}

async function check(signal) {
  const findsRecipe = state.form.recipe === null;
  try {
    const answer = await ask("POST", `check?finds_recipe=${findsRecipe}`, requestOf(state.form), { signal });
    if (answer.recipe) state.form.recipe = answer.recipe;
    state.check = { key: keyOfForm(), answer };
    answers.set(state.check.key, answer);
  } catch (error) {
    if (signal.aborted) return;
    state.check.error = error;
  }
  const converts = state.convertsWhenChecked && state.check.answer && allowsBuilding(state.check.answer);
  state.convertsWhenChecked = false;
  converts ? convert() : changed();
}

export function convert() {
  if (state.check.answer) return startBuild("convert", requestOf(state.form), "overview");
  state.convertsWhenChecked = true;
  changed();
}

export function startBuild(action, request, tab) {
  return act(action, async () => {
    const id = await ask("POST", "builds", request);
    state.editedRebuild = null;
    await refresh(() => go(id, tab));
  });
}
