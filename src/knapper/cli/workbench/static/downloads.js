// The files that a build can give.

import { button, commandLine, field, fold, textBox, warningNotes } from "./controls.js";
import { keyed } from "./patch.js";
import { pickerView } from "./picker.js";
import { ask } from "./server.js";
import { itemOf, keyOf, set, state } from "./state.js";
import { actOn, isRunning, taskView } from "./tasks.js";
import { isSending } from "./uploading.js";

const { exporting } = state;
const PHOTOS = { name: "samples", kind: "photos", chosen: () => exporting.photos, use: (id) => (exporting.photos = id), addsTo: () => null };

const VERDICTS = {
  verified: ["p.good", "Verified. In Rockchip's simulator, the compiled model gives this build's results."],
  unverified: ["p.warning", "Not verified. The model has compiled, but its results could not be confirmed."],
  refused: ["p.error", "Refused. The compiled model is not fit to ship."],
};

export function downloadsView(build) {
  const isMainline = build.form.target.endsWith("-mainline");
  const noToolkit = !state.server.has_toolkit && "Rockchip's toolkit is not installed. In a terminal, run `knapper vendor install`.";
  const noRecipe = !build.form.recipe && "This needs a build with a recipe. Change the settings, and choose one.";
  return [
    isMainline
      ? exportCard(build, "tflite", ".tflite", "For the board, through Mesa's Teflon delegate.")
      : exportCard(build, "rknn", ".rknn", "For the board. Rockchip's compiler makes it, which may take minutes.", noToolkit),
    exportCard(build, "zip", "Deployed folder", "A C++ project with the model, which runs it on photos and cameras. Its README has the steps.", noRecipe),
    exportCard(build, "onnx", ".onnx", "A standard quantized ONNX graph."),
    offer("knap", ".knap", "For the simulator, from Python or C. Rockchip's runtime doesn't load it.", link(build, "model.knap", t("Download"))),
    offer("html", "Report", "This build's report, as one page.", link(build, "report.html", t("Download"))),
  ];
}

const link = (build, name, text, kind = "") =>
  el(`a.button${kind}`, { href: `api/builds/${build.id}/files/${encodeURIComponent(name)}`, download: "" }, text);

const offer = (key, title, text, control, ...rest) => keyed(key, el("section.card.offer",
  el("div.heading", el("div", el("h2", t(title)), hint(t(text))), control), rest));

function exportCard(build, suffix, title, text, obstacle) {
  const task = build.tasks[suffix];
  const limit = suffix === "rknn" && exporting.timeLimit.trim();
  const wantsPhotos = ["rknn", "zip"].includes(suffix) && !build.form.photos && state.server.has_toolkit;
  const photos = (wantsPhotos && itemOf("photos", exporting.photos)?.id) || null;
  const start = (accepts) => actOn(build, suffix, () =>
    ask("POST", `builds/${build.id}/export/${suffix}`, { photos, accept_loss: accepts, time_limit: limit || null }));
  const disabled = Boolean(obstacle) || isRunning(build, suffix) || (wantsPhotos && isSending(PHOTOS.name));
  const isMain = ["rknn", "tflite"].includes(suffix) && task?.state !== "done";
  const isRefused = task?.verdict === "refused" && !disabled;
  const result = ({ verdict, summary, warnings, files }) => [
    verdict && verdictNote(verdict), warningNotes(warnings),
    verdict === "unverified" && !task.form?.photos && hint(t("It had no photos to be verified on. Give some, and make it again.")),
    el("p.row", files.map((name, place) => link(build, name, `${t("Download")} ${name}`, place ? "" : ".primary"))),
    // They say how to run a model that no single .rknn can hold.
    summary.length > 0 && fold(`summary ${keyOf(build)} ${suffix}`, t("Details"), () => summaryView(summary), files[0].endsWith(".knap")),
    commandLine(suffix, task.command),
  ];
  return offer(suffix, title, text,
    button(task?.state === "done" ? "Make it again" : "Make it", () => start(false), { disabled }, isMain ? ".primary" : ""),
    wantsPhotos && suffix === "rknn" && el("div.field", el("span", t("Photos to verify it on")), pickerView(PHOTOS)),
    obstacle && el("p.warning", t(obstacle)), isRefused && verdictNote("refused"), taskView(build, suffix, result),
    isRefused && task.error.includes("--accept-loss") && el("p", button("Write it anyway", () => start(true))),
    suffix === "rknn" && (task?.state === "failed" || limit) && el("div.fields",
      field("time_limit", textBox("time_limit", exporting.timeLimit, (timeLimit) => set(exporting, { timeLimit }), "1800"),
        el("small", t("For each step of the compiler, in seconds.")))));
}

const verdictNote = (verdict) => el(`${VERDICTS[verdict][0]}.export-verdict`, t(VERDICTS[verdict][1]));
const summaryView = (summary) => el("div.summary", summary.map((line) => el("p", said(line))));
