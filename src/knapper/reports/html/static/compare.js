// Two builds side by side. Each is {label, facts, score}, where `score` is an evaluation, if any.

const points = (value) => value.toFixed(1);
const fourPlaces = (value) => value.toFixed(4);
const inPercent = (value) => `${value.toFixed(1)}%`;

// By a score's or an agreement's field: the label, the format, and which way is better.
const SCORES = {
  top1: ["Top-1", points, 1], top5: ["Top-5", points, 1],
  keypoint_map: ["Keypoint mAP", points, 1], keypoint_map50: ["Keypoint mAP50", points, 1],
  mask_map: ["Mask mAP", points, 1], mask_map50: ["Mask mAP50", points, 1],
  map: ["mAP", points, 1], map50: ["mAP50", points, 1], miou: ["mIoU", points, 1],
  lines_found: ["Lines found", points, 1], lines_right: ["Lines read right", points, 1],
  character_error_rate: ["Character error rate", points, -1],
  cosine: ["Cosine", fourPlaces, 1], psnr_db: ["PSNR", decibels, 1],
  agreement: ["Results that agree with float", inPercent, 1],
};
const AGREEMENTS = {
  percent: SCORES.agreement, smooth_percent: ["Likeness to float's results", inPercent, 1],
  cosine: SCORES.cosine, kl_divergence: ["KL divergence", fourPlaces, -1], psnr_db: SCORES.psnr_db,
};

function comparedRow([label, format, better], ours, theirs) {
  const cell = (value) => (Number.isFinite(value) ? format(value) : "–");
  let difference = "–";
  if (Number.isFinite(ours) && Number.isFinite(theirs)) {
    const isSame = format(Math.abs(ours - theirs)) === format(0);
    const verdict = isSame || !better ? "" : better * (ours - theirs) > 0 ? ".better" : ".worse";
    difference = el(`b${verdict}`, isSame ? t("the same") : signed(ours - theirs, format));
  }
  return [t(label), cell(ours), cell(theirs), difference];
}

function taskRows(measures, ours, theirs) {
  return Object.entries(measures)
    .filter(([key]) => Number.isFinite(ours?.[key]) || Number.isFinite(theirs?.[key]))
    .map(([key, measure]) => comparedRow(measure, ours?.[key], theirs?.[key]));
}

function compareView(ours, theirs) {
  const headings = ["", ours.label, theirs.label, "Difference"];
  const [ourFigures, theirFigures] = [figuresOf(ours.facts), figuresOf(theirs.facts)];
  const general = HEADLINES.map((measure) => comparedRow(measure, ourFigures[measure[0]], theirFigures[measure[0]]));
  general.unshift([t("Type"), typesText(ours.facts), typesText(theirs.facts), ""]);

  const scores = taskRows(SCORES, ours.score, theirs.score);
  const [ourAgreement, theirAgreement] = [ours.facts.agreement, theirs.facts.agreement];
  const agreements = ours.score && theirs.score && scores.length ? [] : taskRows(AGREEMENTS, ourAgreement, theirAgreement);
  let basis = t("One of the builds has no agreement with float: it had no samples, or is from an older Knapper.");
  if (ourAgreement && theirAgreement) {
    const isAlike = ourAgreement.samples_key === theirAgreement.samples_key && ourAgreement.task === theirAgreement.task;
    basis = isAlike ? t("Simulated on {0} calibration sample(s).", ourAgreement.sample_count)
      : t("The builds were measured on different samples or tasks, so the difference says little.");
  }

  const layers = layersOf(ours.facts);
  const twins = new Map(layersOf(theirs.facts).map((layer) => [layer.tensor, layer]));
  const series = [
    { label: ours.label, line: "#2563eb", style: "line", values: layers.map((each) => each.sqnr_db) },
    { label: theirs.label, line: "#94a3b8", style: "line", values: layers.map((each) => twins.get(each.tensor)?.sqnr_db) },
  ];
  const changed = layers
    .map((layer) => [layer.name, layer.op, layer.dtype, twins.get(layer.tensor)?.dtype ?? layer.dtype])
    .filter((row) => row[2] !== row[3]);
  return [
    scores.length > 0 && card("Scores", hint(t("Simulated on {0} photo(s).", (ours.score ?? theirs.score).pictures)), table(headings, scores, 1)),
    agreements.length > 0 && card("Agreement with float", hint(basis), table(headings, agreements, 1)),
    card("", !scores.length && !agreements.length &&
      hint(t("Neither build has a figure in its task's own measure, so SQNR stands in for it.")), table(headings, general, 1)),
    card("Error per layer", layerChart(layers, series, decibels)),
    changed.length > 0 && card("Layers whose type differs", table(["Layer", "Operator", ours.label, theirs.label], changed, 2)),
  ];
}
