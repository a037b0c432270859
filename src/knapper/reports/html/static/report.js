const embedded = (id) => JSON.parse(document.getElementById(id).textContent);

// With no server to rebuild, ticks become lines for a settings file.
function rulesBar(facts, ticks, clear) {
  if (haveSameTicks(ticks, NO_TICKS)) return "";
  const rule = (type) => (name) => `  - {output: ${JSON.stringify(name)}, type: ${type}}\n`;
  const layers = ticks.wide.filter((each) => each !== FLOAT16_IO);
  const rules = [...layers.map(rule(facts.wide_type)), ...ticks.narrow.map(rule("int8"))];
  return el("div.card.rules",
    el("div.row", el("b", ticksText(ticks)), el("span.spacer"), el("button", { onclick: clear }, t("Clear"))),
    hint([
      t("Add these lines at the end of the file that --save-settings wrote, and convert with --settings."),
      layers.length < ticks.wide.length && ` ${t("Also give --io float16.")}`,
    ]),
    el("pre", rules.join("")));
}

function showReport(facts, firstTicks) {
  const [accuracy, bar] = [el("div"), el("div.bar")];
  const page = {
    ticks: firstTicks,
    leavesWheel: true,
    showLayer: (layer) => (graph.scrollIntoView({ block: "center" }), graph.show(layer)),
    setTicks(ticks) {
      const focused = document.activeElement.id;
      page.ticks = ticks;
      accuracy.replaceChildren(el("div", accuracyView(facts, page)));
      bar.replaceChildren(rulesBar(facts, ticks, () => page.setTicks(NO_TICKS)));
      graph.update(page);
      document.getElementById(focused)?.focus();
    },
  };
  const graph = graphView(facts, page);
  const sections = Object.entries({
    Overview: overviewView(facts),
    Graph: graph,
    Rewrites: rewritesView(facts),
    Accuracy: accuracy,
    Time: timeView(facts, page),
    Memory: memoryView(facts, page),
    Samples: samplesView(facts),
  });
  const links = sections.map(([id]) => el("a", { href: `#${id}` }, t(id)));
  const title = el("h1", facts.name, " ", el("small", typesText(facts)));
  document.getElementById("page")?.remove();
  document.body.append(el("div", { id: "page" },
    el("header", title, el("nav", links), el("span.spacer"), languageButton(() => showReport(facts, page.ticks))),
    el("main.report", sections.map(([id, content]) => el("div", { id }, content)), bar)));
  page.setTicks(firstTicks);
}

addMessages(embedded("chinese"));
showReport(embedded("facts"), NO_TICKS);
