// Draws the whole page from the state, whenever that changes.

import { buildView, subtitleOf, titleOf } from "./build.js";
import { followForm } from "./checking.js";
import { button, select } from "./controls.js";
import { forgetDeleted, formView, noteModelPaths } from "./form.js";
import { keyed, patch } from "./patch.js";
import { refresh } from "./server.js";
import { changed, followAddress, go, itemOf, onChange, remember, state } from "./state.js";

// A narrow window shows the menu in place of the list.
function sidebarView() {
  const [{ builds }, { build: open, tab }] = [state.server, state.route];
  const entry = (build) => keyed(build.id, el(build.id === open ? "a.entry.current" : "a.entry",
    { href: `#${build.id}/${tab}` }, el("b", titleOf(build)), el(`span.hint.${build.state}`, subtitleOf(build))));
  const options = [[null, t("Builds")], ...builds.map((build) => [build.id, `${titleOf(build)} · ${subtitleOf(build)}`])];
  return el("nav.sidebar", button("New build", () => go(null), {}, open ? ".primary" : ""),
    builds.length > 0 && select("build", options, open, (id) => go(id, tab), { ariaLabel: t("Builds") }),
    el("h2", t("Builds")), el("div.entries", builds.length ? builds.map(entry) : hint(t("None yet"))));
}

function mainView() {
  if (state.route.build === null) return formView();
  const build = itemOf("builds", state.route.build);
  return build ? buildView(build) : card("", hint(t("There is no such build.")));
}

let listedBuild = null;

function render() {
  if (state.server) {
    forgetDeleted();
    noteModelPaths();
    if (state.route.build === null) followForm();
    remember();
  }
  patch(document.body, el("body",
    el("header", el("h1", t("Knapper workbench")), el("span.spacer"), languageButton(changed)),
    state.outage && el("p.outage", { role: "alert" }, t(state.outage.message), " ", t("The page keeps trying.")),
    state.server && el("div.workbench", sidebarView(), el("main", mainView()))));
  const entry = document.querySelector(".entry.current");
  if (entry && listedBuild !== state.route.build) entry.scrollIntoView({ block: "nearest" });
  listedBuild = entry && state.route.build;
}

onChange(render);
addEventListener("hashchange", followAddress);
followAddress();
refresh();
