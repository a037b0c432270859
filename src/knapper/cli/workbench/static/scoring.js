// A build's results on one photo, and its score on many.

import { actionError, button, field, textBox, warningNotes } from "./controls.js";
import { dropZone, fileButton } from "./dropping.js";
import { keyed } from "./patch.js";
import { labelOf, pickerView } from "./picker.js";
import { ask, Failure } from "./server.js";
import { itemOf, set, state } from "./state.js";
import { actOn, isRunning, taskView } from "./tasks.js";
import { encoded, isSending, unusableBecause } from "./uploading.js";

const { scoring } = state;
const isUsed = (id) => state.server.builds.some((build) => [build.form.photos, build.tasks.score?.form?.photos].includes(id));
const PHOTOS = {
  name: "tests", kind: "photos", chosen: () => scoring.photos, use: (id) => (scoring.photos = id),
  addsTo: () => (isUsed(scoring.photos) || scoring.photos === state.form.photos ? null : itemOf("photos", scoring.photos)?.id),
};
const LABELS = { name: "labels", kind: "labels", chosen: () => scoring.labels, use: (id) => (scoring.labels = id) };

const METRICS = {
  top1: "Top-1", top5: "Top-5", map: "Box mAP", map50: "Box mAP at 0.5", mask_map: "Mask mAP", mask_map50: "Mask mAP at 0.5",
  keypoint_map: "Keypoint mAP", keypoint_map50: "Keypoint mAP at 0.5", miou: "Mean IoU", lines_found: "Lines found",
  lines_right: "Lines right", character_error_rate: "Character error rate", cosine: "Cosine", psnr_db: "PSNR",
};

export function photoView(build) {
  const send = ([first]) => actOn(build, "photo", async () => {
    const fault = unusableBecause(first?.path ?? "");
    if (fault) throw new Failure(fault);
    await ask("PUT", `builds/${build.id}/photo/${encoded(first.file.name)}`, first.file);
  });
  const result = (found) => [
    found.shown.length ? found.shown.map(caseView) : hint(t("These outputs can't be drawn without a recipe and a photo. Here is how close they are to float.")),
    warningNotes(found.warnings), measuresView(found),
  ];
  return keyed("photo", card("",
    dropZone("photo", send, fileButton("Choose a photo", { name: "photo" }, send), el("span.hint", t("or drop it here"))),
    actionError("drop photo"), taskView(build, "photo", result)));
}

function caseView({ name, pictures, counts, results }) {
  const listed = (side, place) => el("div",
    table(["Result", "Score"], side.map((each) => [el("span.own", each.label), each.score.toFixed(3)]), 1),
    counts[place] > side.length && hint(t("and {0} more", counts[place] - side.length)));
  return el("div.case", el("h3", name), picturePair(pictures), results.some((side) => side.length) && el("div.pair", results.map(listed)));
}

function measuresView(found) {
  const number = (key, value) => (typeof value !== "number" ? "–" : key === "cosine" ? value.toFixed(4) : key === "psnr_db" ? decibels(value) : value.toFixed(1));
  const nameOf = (key) => t(found.task === "rotated boxes" ? METRICS[key].replace("Box", "Rotated") : METRICS[key]);
  const keys = Object.keys(METRICS).filter((key) => key in found);
  const row = (key) => [nameOf(key), ...[found.float, found].filter(Boolean).map((side) => number(key, side[key]))];
  const change = found.difference;
  const signed = (value) => (value > 0 ? "+" : "") + number(change.metric, value);
  return [
    keys.length > 0 && el("div.measures", table(found.float ? ["", "Float", "Converted"] : ["", "Against float"], keys.map(row), 1)),
    change && el("p", change.interval
      ? t("{0} differs by {1}, with a 95% interval from {2} to {3}.", nameOf(change.metric), signed(change.points), ...change.interval.map(signed))
      : t("{0} differs by {1}. There are too few photos for an interval.", nameOf(change.metric), signed(change.points))),
    "agreement" in found && el("p", t("Agreement with float: {0}", percent(found.agreement / 100, 0))),
    !found.task && table(["Output", "SQNR"], (found.outputs ?? []).map((each) => [each.name, decibels(each.sqnr_db)]), 1),
  ];
}

export function scoreView(build) {
  const [photos, labels] = [itemOf("photos", scoring.photos), itemOf("labels", scoring.labels)];
  const classifies = ["", "auto", "classify"].includes(build.form.recipe);
  const maySort = classifies && photos?.folders > 1 && !labels;
  const byFolder = maySort && scoring.by_folder;
  const mayShift = classifies && (labels || byFolder);
  const start = () => actOn(build, "score", () => ask("POST", `builds/${build.id}/score`,
    { photos: photos.id, labels: labels?.id ?? null, by_folder: byFolder, label_offset: (mayShift && scoring.label_offset.trim()) || 0 }));
  const isUnready = [PHOTOS, LABELS].some(({ name }) => isSending(name) || state.uploads[name]?.error);
  const sorted = el("input", { type: "checkbox", name: "by_folder", checked: byFolder, onchange: (event) => set(scoring, { by_folder: event.target.checked }) });
  return [
    keyed("scoring", card("",
      el("div.halves",
        el("div", el("h2", t("Test photos")), hint(t("A few hundred that the build was not calibrated on.")), pickerView(PHOTOS),
          photos && photos.id === build.form.photos && el("p.warning", t("The build was calibrated on these, so the score may flatter it."))),
        el("div", el("h2", t("Labels")), hint(t("COCO's JSON, YOLO's text files, a CSV of classes, or masks. Without labels you get the agreement with float.")),
          pickerView(LABELS), maySort && el("p", el("label", sorted, ` ${t("The photos' folders are their classes")}`)),
          mayShift && field("label_offset", textBox("label_offset", scoring.label_offset, (text) => set(scoring, { label_offset: text }), "1"),
            el("small", t("Added to each label, as for a background class."))))),
      el("p", button("Score this build", start, { disabled: !photos || isUnready || isRunning(build, "score") }, ".primary")))),
    (build.tasks.score || state.actions[`task ${build.id} score`]) && keyed("score", card("", taskView(build, "score", (found) => scoredView(build, found)))),
  ];
}

function scoredView(build, found) {
  const { photos, labels } = build.tasks.score.form;
  const used = [["photos", photos], ["labels", labels]].map(([kind, id]) => itemOf(kind, id) && hint(labelOf(kind, itemOf(kind, id))));
  return [
    el("h2", t("Simulated on {0} photo(s)", found.pictures)), used, measuresView(found), warningNotes(found.warnings),
    found.shown.length > 0 && el("h2.worst", t("The photos that lost most to float")),
    found.shown.map(({ name, pictures }) => el("div.case", el("h3", name), picturePair(pictures))),
  ];
}
