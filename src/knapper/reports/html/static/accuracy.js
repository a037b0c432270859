// Where accuracy is lost, and what to do about it.

function accuracyView(facts, page) {
  const layers = layersOf(facts);
  const column = (key) => layers.map((layer) => layer[key]);
  const series = [
    { label: "With all layers before it", line: "#2563eb", style: "line", values: column("sqnr_db") },
    { label: "This layer alone", line: "#94a3b8", style: "dots", values: column("own_sqnr_db") },
  ];
  return [
    suggestionsCard(facts, page),
    facts.advice?.curve.length > 1 && curveCard(facts.advice.curve, page),
    wideLayersCard(facts, page),
    card("Error per layer",
      hint(t("Higher is better. Where the line drops for good, the error enters. Click to see the layer.")),
      layerChart(layers, series, decibels, page.showLayer)),
    worstLayersCard(layers, page),
  ];
}

function whyNoSuggestions(facts) {
  if (!facts.int8_macs) return null;
  if (facts.advice === undefined) return t("This build is from an older Knapper. Convert the model again to get suggestions.");
  if (!facts.advice) return t("Suggestions need a calibrated 8-bit build of a float model, whose outputs depend smoothly on its layers.");
  if (!facts.advice.curve.length) return t("This chip runs only 8-bit layers.");
  return t("No further layers in 16 bits would gain as much as 1 dB.");
}

function suggestionsCard(facts, page) {
  const suggestions = facts.advice?.suggestions ?? [];
  if (!suggestions.length) {
    const reason = whyNoSuggestions(facts);
    return reason && card("What gains most from 16 bits", el("p", reason));
  }
  const byTensor = new Map(layersOf(facts).map((layer) => [layer.tensor, layer]));
  const ticked = new Set(page.ticks?.wide);

  // A suggestion's figures assume those above it, so they are ticked with it.
  function checkbox({ tensors }, place) {
    const count = tensors.filter((each) => ticked.has(each)).length;
    const box = el("input", {
      type: "checkbox",
      name: "suggestion",
      id: `suggestion-${place}`,
      checked: count === tensors.length,
      indeterminate: count > 0 && count < tensors.length,
      onchange() {
        const chosen = box.checked ? suggestions.slice(0, place + 1) : suggestions.slice(place);
        page.setTicks(withTicks(page.ticks, "wide", chosen.flatMap((each) => each.tensors), box.checked));
      },
    });
    return el("label", box, " ", place + 1);
  }
  function contents({ tensors }) {
    const layers = tensors.map((each) => byTensor.get(each)).filter(Boolean);
    const links = layers.slice(0, 4).map((layer, place) => [place > 0 && ", ", layerLink(layer, page)]);
    return [
      tensors.includes(FLOAT16_IO) && el("div", t("float16 inputs and outputs. A C program must treat them as such.")),
      links, layers.length > 4 && ` ${t("and {0} more", layers.length - 4)}`,
    ];
  }
  const rows = suggestions.map((each, place) => [
    page.setTicks ? checkbox(each, place) : place + 1,
    contents(each),
    signed(each.gain_db, decibels),
    [signed(1000 * each.added_ms, duration), el("div.hint", signed(each.added_ms / facts.estimate.latency_ms, percent))],
  ]);
  return card("What gains most from 16 bits",
    hint(t("In the order to take them, by their effect on the outputs. Each suggestion has the neighbours that it needs, and adds to those above it. The gains are simulated on {0} sample(s).",
      facts.advice.sample_count)),
    table(["", "Layers", "Outputs' SQNR", "Estimated time"], rows, 2));
}

function curveCard(curve, page) {
  const own = curve.find((point) => haveSameTicks(point, NO_TICKS));
  const chosen = curve.find((point) => haveSameTicks(point, page.ticks ?? NO_TICKS));
  const figures = (point) => `${duration(1000 * point.latency_ms)}, ${decibels(point.sqnr_db)}`;
  const story = (point) => `${figures(point)}  ·  ${point === own ? t("This build") : ticksText(point)}`;
  const marks = curve.map((point, place) => el(`button.point${point === own ? ".own" : ""}`, {
    id: `point-${place}`,
    title: story(point),
    ariaLabel: story(point),
    ariaPressed: point === chosen,
    onclick: () => page.setTicks?.({ wide: [...point.wide], narrow: [...point.narrow] }),
  }));
  const across = { label: t("Estimated time"), format: duration, values: curve.map((each) => 1000 * each.latency_ms) };
  const up = { format: decibels, values: curve.map((each) => each.sqnr_db) };
  return card("Time against accuracy",
    hint(t("The outputs' simulated SQNR with fewer or more layers in 16 bits. Click a point to choose it.")),
    legend([{ label: "This build", line: "#0f172a" }, { label: "Other mixes", line: "#2563eb" }]),
    pointChart(across, up, marks),
    el("p.choice", chosen ? story(chosen) : t("The ticked layers are not a point on this curve.")));
}

function wideLayersCard(facts, page) {
  const rows = layersOf(facts)
    .filter((layer) => layer.returnable)
    .sort((a, b) => b.time_us - a.time_us)
    .map((layer) => [
      [layerLink(layer, page), hint(`${layer.op}, ${layer.dtype}`)], duration(layer.time_us), layerTick(facts, page, layer, "narrow"),
    ]);
  return rows.length > 0 && card("Layers in 16 bits",
    hint(t("The slowest first. In 8 bits they are usually faster, and less exact.")),
    table(["Layer", "Estimated time", ""], rows, 1));
}

function worstLayersCard(layers, page) {
  const key = layers.some((layer) => Number.isFinite(layer.effect_db)) ? "effect_db" : "own_sqnr_db";
  const rows = layers
    .filter((layer) => Number.isFinite(layer[key]))
    .sort((a, b) => a[key] - b[key])
    .slice(0, 8)
    .map((layer) => [layerLink(layer, page), layer.op, decibels(layer[key])]);
  if (!rows.length) return null;
  return key === "effect_db"
    ? card("The layers whose rounding matters most",
      hint(t("The outputs' SQNR if only this layer's result were rounded. The result has 16 bits only if the layers that read it have them too.")),
      table(["Layer", "Operator", "Outputs' SQNR"], rows, 2))
    : card("The layers with the most error of their own",
      hint(t("A layer's own error says little about its effect on the outputs.")),
      table(["Layer", "Operator", "SQNR"], rows, 2));
}
