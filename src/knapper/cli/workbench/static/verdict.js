// Beside the form: what the check says, what would be built, and the button that builds it.

import { allowsBuilding, checkAgain, convert, whatIsMissing } from "./checking.js";
import { actionError, button, errorNote, isBusy, waiting, warningNotes } from "./controls.js";
import { keyed } from "./patch.js";
import { state } from "./state.js";

export function verdictView() {
  const [missing, { answer, error }] = [whatIsMissing(), state.check];
  const isBlocked = Boolean(missing || error || (answer && !allowsBuilding(answer)));
  const disabled = isBlocked || state.convertsWhenChecked || isBusy("convert");
  const checking = state.convertsWhenChecked ? "Checking the model. The build starts right after…" : "Checking the model…";
  return keyed("verdict", el("section.card.verdict", el("h2", t("4. Check and convert")),
    el("div.outcome", missing ? hint(t(missing)) : error ? errorNote(error.message) : answer ? answerView(answer) : waiting(t(checking)),
      (error || answer?.state === "failed") && button("Check again", checkAgain)),
    actionError("convert"), button("Convert", convert, { disabled }, ".primary")));
}

function answerView({ error, log, refusal, check, inputs, prequantized }) {
  if (error || refusal) return [errorNote(error ?? refusal), log && el("pre", log)];
  if (!check.convertible) return [el("p.error", t("It can't be converted as it is. The findings say why.")), warningNotes(check.warnings)];
  const share = check.npu_share === null
    ? t("It converts. How much of its work runs on the NPU depends on the data.")
    : t("It converts, and {0} of its work runs on the NPU.", percent(check.npu_share));
  const { photos, recipe, quantized_type: type } = state.form;
  // w8a8 is the default, which without photos quantizes nothing.
  const kind = type && (photos || type !== "w8a8") ? t("The build will be {0}.", type)
    : prequantized ? t("The model is quantized already, so it needs no photos.")
    : t(photos ? "The build will be quantized on your photos." : "Without photos the build will be float16. With them it is int8, which is usually faster.");
  return [
    el(check.loadable && !check.warnings.length ? "p.good" : "p.warning", share),
    !check.loadable && el("p.error", t("The board's runtime lacks an operator that it needs. The findings say which.")),
    warningNotes(check.warnings), el("p", kind), inputs.map(inputView),
    state.editedRebuild && el("p.warning", t("The layers that you ticked for #{0} are not kept. This build chooses its types anew.", state.editedRebuild)),
    !recipe && hint(t("With no recipe, check the mean, std and colour order yourself.")),
  ];
}

function inputView({ name, shape, takes_pictures: takesPictures, mean, std, bgr, resize }) {
  const numbers = (values) => someOf(values.map((each) => Number(each.toPrecision(6))), 4);
  const rows = [
    ["Shape", shapeText(shape)], ["Mean", numbers(mean)], ["Std", numbers(std)],
    ...(takesPictures ? [["Colour order", bgr ? "BGR" : "RGB"], ["Resizing", t(resize.split(":")[0])]] : []),
  ];
  return el("div.input", el("b", t("Input {0}", name)), el("dl", rows.map(([label, value]) => [el("dt", t(label)), el("dd", value)])));
}

export function findingsView() {
  const findings = state.check.answer?.check?.findings ?? [];
  const needy = findings.filter((each) => each.outcome !== "rewritten");
  return needy.length > 0 && keyed("findings", card("Findings", findingsTable(needy)));
}
