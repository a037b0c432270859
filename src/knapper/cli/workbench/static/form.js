// The form for a new build.

import { field, fold, select, textBox } from "./controls.js";
import { keyed } from "./patch.js";
import { pickerView } from "./picker.js";
import { EMPTY_FORM, FOR_ONE_MODEL, go, itemOf, set, state } from "./state.js";
import { findingsView, verdictView } from "./verdict.js";
import { LABELS } from "./wording.js";

const { form } = state;

const MODEL = {
  name: "model", kind: "models", chosen: () => form.model, addsTo: () => form.model,
  use(model, isJoined) {
    // With a file more or fewer, the options stay only if their model is still there.
    const models = itemOf("models", model)?.models ?? [];
    const [old, isAmong] = [state.modelPaths, (some, all) => some.every((path) => all.includes(path))];
    const heirs = models.filter((paths) => old && (isAmong(old, paths) || isAmong(paths, old)));
    const isSame = isJoined && (heirs.length > 0 || !old);
    const source = isSame && heirs.length === 1 && models.length > 1 ? models.indexOf(heirs[0]) : null;
    Object.assign(form, !isSame && FOR_ONE_MODEL, { model, source });
    if (isSame) return;
    Object.assign(state, { modelPaths: null, editedRebuild: null });
    state.uploads.classes = {};
  },
};
const CLASSES = { name: "classes", kind: "classes", isSingle: true, chosen: () => form.classes, use: (id) => (form.classes = id) };
const PHOTOS = {
  name: "photos", kind: "photos", chosen: () => form.photos, use: (id) => (form.photos = id),
  // Photos that a build has used are complete. New ones are then for something else.
  addsTo: () => (state.server.builds.some((build) => build.form.photos === form.photos) ? null : form.photos),
};

export function editSettingsOf(build) {
  for (const key of Object.keys(EMPTY_FORM)) form[key] = build.form[key] ?? EMPTY_FORM[key];
  state.editedRebuild = build.form.parent ? build.id : null;
  for (const { name } of [MODEL, CLASSES, PHOTOS]) if (!state.uploads[name]?.sending) state.uploads[name] = {};
  go(null);
}

// An upload may be deleted in another window.
export function forgetDeleted() {
  for (const picker of [MODEL, CLASSES, PHOTOS]) {
    if (!state.outage && picker.chosen() !== null && !state.uploads[picker.name]?.sending
      && !state.actions[`edit ${picker.name}`]?.busy && !itemOf(picker.kind, picker.chosen())) picker.use(null, false);
  }
}

// The upload itself is gone by the time that its successor is chosen.
export function noteModelPaths() {
  const models = itemOf("models", form.model)?.models;
  if (models) state.modelPaths = models[models.length > 1 ? form.source : 0] ?? null;
}

const setter = (name) => (value) => set(form, { [name]: value });
const help = (text) => text && el("small", t(text));
const typed = (name, example, text, more) => field(name, textBox(name, form[name], setter(name), example), help(text), more);
const chosen = (name, options, text) => field(name, select(name, options, form[name] ?? "", setter(name)), help(text));
const plain = (values) => values.map((value) => [value, value]);
const worded = (values) => values.map((value) => [value, t(value)]);
const orAutomatic = (options) => [["", t("Automatic")], ...options];

export function formView() {
  const { choices } = state.server;
  const found = state.check.answer?.recipe;
  return keyed("form", el("div.form", el("div.steps",
    keyed("model", card("1. Model",
      hint(t("ONNX, PyTorch, TensorFlow, TFLite, Caffe, Darknet, MXNet or Paddle. If graph and weights are apart, give both, together or in turn.")),
      pickerView(MODEL), sourceView())),
    keyed("chip", card("2. Chip and recipe",
      el("div.fields", chosen("target", plain(choices.target), "The chip on your board."),
        chosen("recipe", [["", t("none")], ...plain(choices.recipe)],
          found ? "Found from the model's outputs. Check that its mean and std are your model's." : "Sets colours, mean and resizing, and decodes the results.")),
      optionsFold("Pictures and classes", ["mean", "std", "colours", "resize", "classes"], pictureFields),
      optionsFold("Inputs, outputs and layers", ["inputs", "outputs", "constants", "state", "op_target", "cut_head", "split_outputs"], graphFields))),
    keyed("photos", card("3. Calibration photos",
      hint(t("About fifty typical photos give an int8 model. Arrays serve too: .npy files, or for several inputs .npz files or a .txt list with its files.")),
      pickerView(PHOTOS),
      form.photos !== null && el("div.fields", chosen("effort", worded(choices.effort), "Fast is plain int8. The others search for accuracy, and take longer.")),
      optionsFold("Quantization", ["quantized_type", "io", "algorithm", "time_budget", "accuracy_goal"], quantizationFields)))),
  verdictView(), findingsView()));
}

function sourceView() {
  const models = itemOf("models", form.model)?.models ?? [];
  if (models.length < 2) return null;
  const options = [[null, t("Choose one")], ...models.map((paths, place) => [place, paths.join(" + ")])];
  const use = (source) => set(form, { ...(form.source !== null && FOR_ONE_MODEL), source });
  return el("label.field", el("span", t("These files hold {0} models", models.length)), select("source", options, form.source, use));
}

// Its title names what is set, so that nothing takes effect unseen.
function optionsFold(title, names, draw) {
  const given = names.filter((name) => form[name]).map((name) => el("span.tag", t(LABELS[name])));
  return fold(title, [t(title), given], draw);
}

function pictureFields() {
  const looksScaled = /^[^1-9]*0?\.\d/.test(form.std) && (form.std.match(/\d*\.?\d+/g) ?? []).every((each) => each < 1);
  return [
    el("div.fields",
      typed("mean", "123.675, 116.28, 103.53", "Subtracted from pixels that run from 0 to 255. A semicolon parts several inputs."),
      typed("std", "58.395, 57.12, 57.375", "Divides them after that, also on the scale of 0 to 255.",
        looksScaled && el("small.warning", t("This looks like a std for pixels from 0 to 1. If so, multiply it and the mean by 255."))),
      chosen("colours", orAutomatic([["rgb", "RGB"], ["bgr", "BGR"]]), "The order that the model expects."),
      chosen("resize", orAutomatic(worded(["stretch", "letterbox", "letterbox-corner", "line", "crop"])), "How a photo is fitted to the input.")),
    el("div.field", el("span", t("Class names")), help("A text file with one name a line, or a YAML file with its names."), pickerView(CLASSES)),
  ];
}

function graphFields() {
  const switches = orAutomatic(worded(["yes", "no"]));
  return el("div.fields",
    typed("inputs", "1x3x640x640", "Needed if the model's own are dynamic. For several: a=1x3x32x32 b=1x8"),
    typed("outputs", "", "To cut the graph. Separate names with spaces."),
    typed("constants", "scale=1,1", "Fixes an input's value, and removes the input."),
    typed("state", "h_out=h_in", "An output that feeds an input on the next run."),
    typed("op_target", "Softmax=cpu", "Where a layer or an operator runs."),
    chosen("cut_head", switches, "Ends a stock YOLO at its raw maps, which the recipe decodes."),
    chosen("split_outputs", switches, "Gives the parts of a joined head as separate outputs."));
}

function quantizationFields() {
  const { choices } = state.server;
  return el("div.fields",
    chosen("quantized_type", orAutomatic(plain(choices.quantized_type))),
    chosen("io", orAutomatic(plain(choices.io.filter((each) => each !== "auto")))),
    chosen("algorithm", orAutomatic(plain(choices.algorithm))),
    typed("time_budget", "25", "How much time 16-bit layers may add, in percent."),
    typed("accuracy_goal", "25", "Layers get 16 bits until the outputs reach this SQNR, in dB."));
}
