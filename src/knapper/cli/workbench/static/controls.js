// The small parts that several views use.

import { keyed } from "./patch.js";
import { set, state } from "./state.js";
import { LABELS } from "./wording.js";

export const button = (label, onclick, more = {}, kind = "") => el(`button${kind}`, { onclick, ...more }, t(label));
export const isBusy = (action) => Boolean(state.actions[action]?.busy);

export const errorNote = (message) => el("p.error", { role: "alert" }, said(t(message)));
export const actionError = (action) => state.actions[action]?.error && errorNote(state.actions[action].error.message);
export const warningNotes = (warnings) => warnings.map((text) => el("p.warning", said(text)));
export const waiting = (text) => el("div.waiting", { role: "status" }, hint(text), el("progress"));

export function fold(name, title, draw, opensAtFirst = false) {
  const open = state.folds[name] ?? opensAtFirst;
  const onclick = (event) => (event.preventDefault(), set(state.folds, { [name]: !open }));
  return keyed(name, el("details", { open }, el("summary", { onclick }, title), open && draw()));
}

// `options` are pairs of a value and its text.
export function select(name, options, chosen, onChoice, more = {}) {
  const onchange = (event) => onChoice(options[event.target.selectedIndex][0]);
  return el("select", { name, onchange, ...more },
    options.map(([value, text]) => el("option", { value: value ?? "", selected: value === chosen }, text)));
}

export function textBox(name, value, onText, example = "") {
  const placeholder = example && t("Such as {0}", example);
  return el("input", { name, value, placeholder, spellcheck: false, autocomplete: "off", oninput: (event) => onText(event.target.value) });
}

export const field = (name, control, ...help) => keyed(name, el("label.field", el("span", t(LABELS[name])), control, help));

export function stagesView({ stages }) {
  if (!stages.length) return waiting(t("Waiting to start…"));
  return el("div.stages", { role: "status" }, stages.map(({ description, done, total }, place) => {
    const isPast = place < stages.length - 1;
    return el(isPast ? "div.stage.past" : "div.stage", el("span", said(description)),
      el("progress", isPast ? { value: 1 } : total ? { value: done / total } : {}));
  }));
}

const ENDINGS = { cancelled: "It was cancelled.", interrupted: "The workbench was stopped before this had finished." };

// Of a build or a task that has ended without a result.
export function endingView(job) {
  return [job.error ? errorNote(job.error) : el("p.warning", t(ENDINGS[job.state])), job.log && el("pre", job.log)];
}

export function commandLine(name, command) {
  return fold(`command ${name}`, t("The same on the command line"), () => [
    hint(t("In the folder {0}:", state.server.workspace)),
    el("pre", command.split(" ").map((word, place) => [place > 0 && " ", el("span", word)])),
  ]);
}

export function dateOf({ created }) {
  const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return new Date(1000 * created).toLocaleString(language, style);
}
