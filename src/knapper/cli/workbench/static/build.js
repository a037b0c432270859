// One build: its progress, or its tabs.

import { startBuild } from "./checking.js";
import { actionError, button, commandLine, dateOf, endingView, errorNote, isBusy, select, stagesView, waiting } from "./controls.js";
import { downloadsView } from "./downloads.js";
import { editSettingsOf } from "./form.js";
import { kept, keyed } from "./patch.js";
import { photoView, scoreView } from "./scoring.js";
import { ask, fetched, refresh } from "./server.js";
import { act, go, keyOf, set, state } from "./state.js";
import { resultOf } from "./tasks.js";

export const titleOf = (build) => `#${build.id} ${build.name}`;

export function subtitleOf({ form: { target, photos, effort, parent }, types, state: stage }) {
  const how = parent ? t("rebuilt from #{0}", parent) : photos && t(effort);
  return [target, types, how, stage !== "done" && t(stage)].filter(Boolean).join(" · ");
}

const TABS = {
  overview: ["Overview", (build) => [shared(build, "overview", overviewView), card("", commandLine("build", build.command))]],
  accuracy: ["Accuracy", (build) => shared(build, "accuracy", accuracyView, ticksOf(build))],
  time: ["Time", (build) => shared(build, "time", timeView, ticksOf(build))],
  memory: ["Memory", (build) => shared(build, "memory", memoryView, ticksOf(build))],
  graph: ["Graph", (build) => shared(build, "graph", (facts) => graphOf(build, facts), ticksOf(build))],
  rewrites: ["Rewrites", (build) => shared(build, "rewrites", rewritesView)],
  photo: ["Try a photo", (build) => [photoView(build), el("h2", t("Samples from the build")), shared(build, "samples", samplesView)]],
  score: ["Score it", scoreView],
  compare: ["Compare", comparisonView],
  download: ["Download", downloadsView],
};

export function buildView(build) {
  const action = `build ${build.id}`;
  const request = (method, route, andThen) => act(action, async () => {
    await ask(method, `builds/${build.id}${route}`);
    await refresh(andThen);
  });
  const remove = () => confirm(t("Delete this build and its files?")) && request("DELETE", "", () => go(null));
  const progress = () => card("",
    build.state === "running" ? [stagesView(build), el("p", button("Cancel", () => request("POST", "/cancel")))] : endingView(build),
    commandLine("build", build.command));
  return keyed(keyOf(build), el("div.build",
    el("div.heading", el("div", el("h1", titleOf(build)), hint(`${subtitleOf(build)} · ${dateOf(build)}`)),
      el("div.row", button("Change the settings", () => editSettingsOf(build)), button("Delete", remove))),
    actionError(action), build.state === "done" ? tabsView(build) : progress()));
}

function tabsView(build) {
  const open = Object.hasOwn(TABS, state.route.tab) ? state.route.tab : "overview";
  const tab = ([name, [label]]) => el(name === open ? "button.tab.current" : "button.tab",
    { role: "tab", ariaSelected: name === open, onclick: () => go(build.id, name) }, t(label));
  return [
    el("div.tabs", { role: "tablist" }, Object.entries(TABS).map(tab)),
    keyed(open, el("div.panel", { role: "tabpanel" }, TABS[open][1](build))), rebuildBar(build),
  ];
}

const ticksOf = (build) => state.ticks[keyOf(build)] ?? NO_TICKS;
const setTicks = (build, ticks) => set(state.ticks, { [keyOf(build)]: ticks });

function rebuildBar(build) {
  const [ticks, action] = [ticksOf(build), `rebuild ${build.id}`];
  const rebuild = () => startBuild(action, { ...build.form, ...ticks, parent: build.id }, "compare");
  return ticksText(ticks) && el("div.rebuild", actionError(action), el("div.row", el("span", ticksText(ticks)), el("span.spacer"),
    button("Clear", () => setTicks(build, NO_TICKS)), button("Rebuild", rebuild, { disabled: isBusy(action) }, ".primary")));
}

const reportOf = (build) => fetched(`builds/${build.id}`);
const untilLoaded = ({ error }) => card("", error ? errorNote(error.message) : waiting(t("Loading…")));

// What the report's views need in order to tick layers, and to show one in the graph.
function pageFor(build) {
  const showLayer = (node) => {
    go(build.id, "graph");
    graphOf(build, reportOf(build).value.facts).show(node);
  };
  return { ticks: ticksOf(build), setTicks: (ticks) => setTicks(build, ticks), showLayer };
}

function shared(build, name, view, ticks = null) {
  const report = reportOf(build);
  if (!report.value) return untilLoaded(report);
  return kept(name, JSON.stringify([language, ticks]), () => view(report.value.facts, pageFor(build)));
}

let graph = {}; // the last one is kept, with its zoom and its search

function graphOf(build, facts) {
  const key = `${keyOf(build)} ${language}`;
  if (graph.key === key) graph.element.update(pageFor(build));
  else graph = { key, element: graphView(facts, pageFor(build)) };
  return graph.element;
}

function comparisonView(build) {
  const others = state.server.builds.filter((each) => each.state === "done" && each !== build);
  if (!others.length) return card("", hint(t("Finish another build, to compare it with this one.")));
  const other = [
    (each) => each.id === state.comparedWith[keyOf(build)], (each) => each.id === build.form.parent,
    (each) => each.form.parent === build.id, (each) => each.form.model === build.form.model, () => true,
  ].map((fits) => others.find(fits)).find(Boolean);
  const options = others.map((each) => [each.id, `${titleOf(each)} · ${subtitleOf(each)}`]);
  const pair = [build, other];
  const [ours, theirs] = pair.map(({ tasks: { score } }) => score?.state === "done" && JSON.stringify(score.form));
  const scores = pair.map((each) => (ours && ours === theirs ? resultOf(each, "score").value : null));
  const isScored = scores.every(Boolean);
  const side = (each, place) => ({ label: `#${each.id}`, facts: reportOf(each).value.facts, score: isScored ? scores[place] : undefined });
  const unloaded = pair.map(reportOf).find((report) => !report.value);
  return [
    el("label.row.compared", el("span", t("Compare with")), select("compared", options, other.id, (id) => set(state.comparedWith, { [keyOf(build)]: id }))),
    unloaded ? untilLoaded(unloaded) : kept("compare", JSON.stringify([language, other.id, isScored && ours]), () => compareView(...pair.map(side))),
    !isScored && hint(t("Score both builds on the same labelled photos, to compare their scores here.")),
  ];
}
