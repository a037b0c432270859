// Each view is a function of a build's facts. Those that name layers also take the `page`, which
// has `showLayer(node)` and the ticks. Facts outlive releases, so the newer fields may be missing.

const layersOf = (facts) => facts.nodes.filter((node) => node.device !== "port");

function lowestSqnr(facts) {
  const inexact = facts.errors.filter((each) => each.relative_error !== 0);
  return inexact.length ? Math.min(...inexact.map((each) => each.sqnr_db ?? -Infinity)) : null;
}

function typesText(facts) {
  const types = new Set(facts.nodes.filter((node) => node.device === "npu").map((layer) => layer.dtype));
  const sorted = [...types].sort().sort((a, b) => b.includes("8") - a.includes("8"));
  return facts.types ?? (sorted.join(" + ") || "float32");
}

const wholePercent = (share) => percent(share, 0);

// The label, the format, and which way is better.
const HEADLINES = [
  ["Estimated time", duration, -1],
  ["Lowest SQNR", decibels, 1],
  ["Work on the NPU", wholePercent, 1],
  ["Estimated time on the NPU", wholePercent, 0],
  ["Work in 8 bits", wholePercent, 0],
  ["Estimated memory", bytes, -1],
  ["File size", bytes, -1],
];

// By label. A figure is undefined where it is unknown, and null where there is none.
function figuresOf(facts) {
  const known = (figure) => (facts.unsized_layers?.length ? undefined : figure);
  const share = (part) => known(facts.macs ? part / facts.macs : null);
  return {
    "Estimated time": known(1000 * facts.estimate.latency_ms),
    "Lowest SQNR": lowestSqnr(facts),
    "Work on the NPU": share(facts.npu_macs),
    "Estimated time on the NPU": known(facts.npu_time_share),
    "Work in 8 bits": share(facts.int8_macs),
    "Estimated memory": facts.estimate.memory,
    "File size": facts.size,
  };
}

function headlines(facts) {
  const figures = figuresOf(facts);
  const text = (figure, format) => (figure === undefined ? t("unknown") : figure === null ? "–" : format(figure));
  return Object.fromEntries(HEADLINES.map(([label, format]) => [label, text(figures[label], format)]));
}

function overviewView(facts) {
  const tiles = Object.entries(headlines(facts)).map(([label, value]) =>
    el("div.tile", el("span", t(label)), el("b", value)));
  const about = [
    `${t("Chip")}: ${facts.target}`,
    `${t("Type")}: ${typesText(facts)}`,
    `${t("Recipe")}: ${facts.recipe ?? t("none")}`,
    `${t("Methods kept")}: ${facts.methods.map((each) => t(each.replaceAll("_", " "))).join(", ") || t("none")}`,
    t("{0} frames a second, on one core", facts.estimate.fps.toFixed(facts.estimate.fps < 10 ? 1 : 0)),
  ];
  const agreement = Object.entries(AGREEMENTS)
    .filter(([key]) => Number.isFinite(facts.agreement?.[key]))
    .map(([key, [label, format]]) => `${t(label)}: ${format(facts.agreement[key])}`);
  const errors = facts.errors.map((each) => [
    each.part ? "" : each.output,
    each.part,
    percent(each.relative_error, 2),
    each.relative_error === 0 ? t("exact") : decibels(each.sqnr_db),
  ]);
  return [
    card("", el("div.tiles", tiles), el("p", about.join("  ·  ")),
      hint(t("Accuracy is simulated and times are estimates. Nothing here was measured on a board."))),
    facts.warnings.length > 0 && card("Warnings", facts.warnings.map((text) => el("p.warning", said(text)))),
    agreement.length > 0 && card("Agreement with float", el("p.answer", agreement.join("  ·  ")),
      hint(t("Simulated on {0} calibration sample(s).", facts.agreement.sample_count))),
    card("Error against float",
      hint(t("SQNR is the signal over the error. 20 dB is an error of 10%, and 40 dB one of 1%.")), facts.synthetic && hint(t("Measured on a synthetic input.")),
      table(["Output", "Part", "Relative error", "SQNR"], errors, 2)),
  ];
}

function timeView(facts, page) {
  const { error_band: band, model_kind: kind, caveat, operators, advice } = facts.estimate;
  const layers = layersOf(facts);
  const series = [{ label: "Estimated time", style: "bars", values: layers.map((layer) => layer.time_us) }];
  let trust = t("This estimate is uncalibrated.");
  if (band && kind) trust = t("For this kind of model ({0}), the median error of an estimate is {1}.", said(kind), percent(band, 0));
  else if (band) trust = t("The median error of an estimate is {0}.", percent(band, 0));

  const timeOf = (some) => some.reduce((sum, layer) => sum + layer.time_us, 0);
  const slowest = layers.filter((layer) => layer.time_us > 0).sort((a, b) => b.time_us - a.time_us).slice(0, 8);
  const share = (some) => percent(timeOf(some) / timeOf(layers));
  const slowRows = slowest.map((layer) => [
    [layerLink(layer, page), hint(`${layer.op}, ${layer.dtype}`)], t(layer.bound), duration(layer.time_us), share([layer]),
  ]);
  const rows = operators
    .filter((each) => each.time_us > 0)
    .map((each) => [each.op, each.count, duration(each.time_us), percent(each.share)]);
  return [
    slowest.length > 0 && card("The slowest layers",
      el("p.answer", t("The slowest layer is {0}, with an estimated {1}. Those listed here take {2} of the layers' time.",
        slowest[0].name, duration(slowest[0].time_us), share(slowest))),
      table(["Layer", "Limited by", "Estimated time", "Share"], slowRows, 2)),
    card("Estimated time per layer", hint(`${trust} ${said(caveat ?? "")}`), layerChart(layers, series, duration, page.showLayer)),
    card("By operator", table(["Operator", "Count", "Estimated time", "Share"], rows, 1)),
    advice.length > 0 && card("Advice", el("ul", advice.map((text) => el("li", said(text))))),
  ];
}

function memoryView(facts, page) {
  const layers = layersOf(facts);
  const series = [{ label: "Live tensors", line: "#0d9488", style: "area", values: layers.map((each) => each.live_bytes) }];
  const parts = Object.entries(facts.estimate.memory_parts).map(([part, size]) => [t(part), bytes(size)]);
  const peak = layers.reduce((most, layer) => (layer.live_bytes > (most?.live_bytes ?? 0) ? layer : most), null);
  return card("Estimated memory over time",
    el("p.answer", t("The model needs an estimated {0} in all.", bytes(facts.estimate.memory)), " ",
      peak && [t("Its live tensors peak at {0}, during this layer:", bytes(peak.live_bytes)), " ", layerLink(peak, page)]),
    layerChart(layers, series, bytes, page.showLayer), table(["Part", "Size"], parts, 1));
}

function findingsTable(findings) {
  const stories = new Map();
  for (const each of findings) {
    const key = JSON.stringify([each.op, each.limit, each.found, each.action]);
    stories.set(key, { ...each, layers: [...(stories.get(key)?.layers ?? []), each.layer] });
  }
  const rows = [...stories.values()].map((each) => [
    [el("b", each.op), hint(someOf(each.layers, 2))], ...[each.limit, each.found, each.action, each.remedy].map((text) => said(text)),
  ]);
  return wordyTable(["Operator", "Limit", "Found", "What Knapper does", "What you can do"], rows);
}

function rewritesView(facts) {
  const rows = facts.rewrites.map((each) => [
    [el("b", language === "zh" ? each.rule : each.rule.replaceAll("_", " ")), hint(someOf(each.layers, 2))],
    said(each.summary), each.reasons.length ? each.reasons.slice(0, 3).map((text) => el("div", said(text))) : t("To simplify the graph"), each.count,
  ]);
  return [
    card("Rewrites", hint(t(rows.length ? "Every rewrite is exact." : "Nothing was rewritten.")),
      rows.length > 0 && wordyTable(["Rule", "What it does", "Why", "Count"], rows, 3)),
    facts.findings.length > 0 && card("Layers that need attention", findingsTable(facts.findings)),
  ];
}

function picturePair(pictures) {
  return el("div.pair", pictures.map((src, side) => {
    const caption = t(side ? "Converted" : "Float");
    return el("figure", el("figcaption", caption), el("img", { src, alt: caption }));
  }));
}

function samplesView(facts) {
  const number = (value) => (value === null ? "–" : value.toPrecision(4));
  const values = (output) => [
    hint(t("The largest values of {0}", output.name)),
    table(["Index", "Float", "Converted"],
      output.places.map((place, row) => [place, number(output.float[row]), number(output.ours[row])]), 1),
  ];
  return facts.samples.map((sample) => card("", el("h2", said(sample.name) || t("A synthetic input")),
    sample.pictures ? picturePair(sample.pictures) : sample.outputs.map(values)));
}
