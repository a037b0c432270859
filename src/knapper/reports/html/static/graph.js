// The graph on a canvas. Only the rows in view are drawn, so its size hardly matters.

// With `page.leavesWheel` it sits in a long page, which the wheel then scrolls.
function graphView(facts, page) {
  const { nodes } = facts;
  const { boxes, rows, links } = layOut(nodes);
  const tall = rows.length * BOX.rowPitch;
  const wide = 2 * boxes.reduce((most, box) => Math.max(most, Math.abs(box.x)), 0) + 2 * BOX.width;
  const view = { x: 0, y: null, zoom: 0.85 }; // the point in the middle
  const [details, tally] = [el("aside.details"), el("span.hint")];
  let [chosen, matches] = [null, []];

  const canvas = liveCanvas("graph", (pen, width, height) => {
    view.y ??= (height / 2 - 50) / view.zoom;
    view.y = Math.min(Math.max(view.y, 0), Math.max(tall, height / 2 / view.zoom));
    pen.save();
    pen.translate(width / 2, height / 2);
    pen.scale(view.zoom, view.zoom);
    pen.translate(-view.x, -view.y);
    const reach = height / 2 / view.zoom;
    const first = Math.max(Math.floor((view.y - reach) / BOX.rowPitch), 0);
    const end = Math.ceil((view.y + reach) / BOX.rowPitch) + 2;
    if (view.zoom > 0.06) drawLinks(pen, links.slice(first, end), first);
    const marked = new Set(matches);
    const ticked = new Set([...(page.ticks?.wide ?? []), ...(page.ticks?.narrow ?? [])]);
    for (const box of rows.slice(first, end).flat()) {
      const isTicked = box.node.device !== "port" && ticked.has(box.node.tensor);
      drawBox(pen, box, view.zoom, box === chosen, marked.has(box), isTicked);
    }
    pen.restore();
    strip.redraw();
  });

  const strip = liveCanvas("strip", (pen, width, height) => {
    const pitch = height / rows.length;
    rows.forEach((row, depth) => row.forEach((box, place) => {
      pen.fillStyle = kindOf(box.node).line;
      pen.fillRect((place * width) / row.length, depth * pitch, width / row.length, pitch + 0.5);
    }));
    const span = (canvas.clientHeight / view.zoom / tall) * height;
    const top = (view.y / tall) * height - span / 2;
    pen.fillStyle = "#ffffffa0";
    pen.fillRect(0, 0, width, Math.max(top, 0));
    pen.fillRect(0, top + Math.max(span, 3), width, height);
  });

  const move = (changes) => (Object.assign(view, changes), canvas.redraw());
  const pointAt = ({ offsetX, offsetY }) => [
    view.x + (offsetX - canvas.clientWidth / 2) / view.zoom,
    view.y + (offsetY - canvas.clientHeight / 2) / view.zoom,
  ];
  function zoomBy(factor, [x, y] = [view.x, view.y]) {
    const zoom = Math.min(Math.max(view.zoom * factor, 0.002), 3);
    move({ x: x + ((view.x - x) * view.zoom) / zoom, y: y + ((view.y - y) * view.zoom) / zoom, zoom });
  }
  function choose(box) {
    chosen = box;
    const help = page.leavesWheel
      ? t("Drag to move. Hold Ctrl and scroll to zoom. Click a layer for its details.")
      : t("Drag or scroll to move. Hold Ctrl and scroll to zoom. Click a layer for its details.");
    details.replaceChildren(el("div", box ? [layerDetails(box.node), layerTick(facts, page, box.node, "layer")] : hint(help)));
    canvas.redraw();
  }
  function goTo(box) {
    move({ x: box.x, y: box.y, zoom: Math.max(view.zoom, 0.85) });
    choose(box);
  }

  let dragged = 0;
  canvas.onpointerdown = (event) => ((dragged = 0), canvas.setPointerCapture(event.pointerId));
  canvas.onpointermove = ({ buttons, movementX, movementY }) => {
    if (!buttons) return;
    dragged += Math.abs(movementX) + Math.abs(movementY);
    move({ x: view.x - movementX / view.zoom, y: view.y - movementY / view.zoom });
  };
  canvas.onclick = (event) => {
    const [x, y] = pointAt(event);
    const row = rows[Math.round(y / BOX.rowPitch)] ?? [];
    if (dragged < 5) choose(row.find((box) => Math.abs(box.x - x) <= BOX.width / 2));
  };
  canvas.onwheel = (event) => {
    const zooms = event.ctrlKey || event.metaKey;
    if (page.leavesWheel && !zooms) return;
    event.preventDefault();
    if (zooms) zoomBy(Math.exp(-event.deltaY / 300), pointAt(event));
    else move({ x: view.x + event.deltaX / view.zoom, y: view.y + event.deltaY / view.zoom });
  };
  strip.onpointerdown = strip.onpointermove = ({ buttons, offsetY }) => {
    if (buttons) move({ y: (offsetY / strip.clientHeight) * tall });
  };

  const search = el("input", { type: "search", placeholder: t("Find a layer"), ariaLabel: t("Find a layer") });
  function showMatch(place) {
    if (matches.length) goTo(matches[place % matches.length]);
    const count = t("{0} of {1}", (place % matches.length) + 1, matches.length);
    tally.textContent = matches.length ? count : search.value && t("No match");
    canvas.redraw();
  }
  search.oninput = () => {
    matches = boxesMatching(boxes, search.value);
    showMatch(0);
  };
  search.onkeydown = ({ key }) => key === "Enter" && showMatch(matches.indexOf(chosen) + 1);

  const fit = () => {
    const zoom = Math.min(canvas.clientHeight / (tall + BOX.rowPitch), canvas.clientWidth / wide, 1);
    move({ x: 0, y: (tall - BOX.rowPitch) / 2, zoom });
  };
  const tools = el("div.row", search,
    el("button", { onclick: () => zoomBy(1.4), title: t("Zoom in") }, "+"),
    el("button", { onclick: () => zoomBy(1 / 1.4), title: t("Zoom out") }, "−"),
    el("button", { onclick: fit }, t("Fit")), tally, el("span.spacer"), legend(Object.values(KINDS)));
  choose(null);
  const whole = card("", tools, el(page.leavesWheel ? "div.explorer.in-a-page" : "div.explorer", canvas, strip, details));
  whole.show = (node) => goTo(boxes[nodes.indexOf(node)]);
  whole.update = (newPage) => ((page = newPage), choose(chosen));
  return whole;
}

// By a layer's own words, or those of the source's nodes that went into it. Whole names come first.
function boxesMatching(boxes, text) {
  const word = text.trim().toLowerCase();
  const rank = ({ node }) => {
    const sources = node.source_nodes ?? [];
    const names = [node.name, ...sources.map((each) => each.name)];
    const tensors = [node.tensor, ...sources.flatMap((each) => each.outputs)];
    const kinds = [node.op, node.dtype, ...(node.contents ?? []), ...sources.map((each) => each.op)];
    const groups = [names, tensors, kinds].map((group) => group.filter(Boolean).map((each) => each.toLowerCase()));
    const exact = groups.findIndex((group) => group.includes(word));
    return exact >= 0 ? exact : groups.flat().some((each) => each.includes(word)) ? groups.length : -1;
  };
  const ranked = word ? boxes.map((box) => [rank(box), box]).filter(([place]) => place >= 0) : [];
  return ranked.sort((a, b) => a[0] - b[0]).map(([, box]) => box);
}

function drawLinks(pen, rowsOfLinks, firstRow) {
  pen.beginPath();
  rowsOfLinks.forEach((links, offset) => {
    const bottom = (firstRow + offset) * BOX.rowPitch - BOX.height / 2;
    const top = bottom - BOX.rowPitch + BOX.height;
    for (const [from, to, goesOn] of links) {
      pen.moveTo(from, top);
      pen.bezierCurveTo(from, bottom - 8, to, top + 8, to, bottom);
      if (goesOn) pen.lineTo(to, bottom + BOX.height);
    }
  });
  Object.assign(pen, { strokeStyle: "#94a3b8", lineWidth: 1.3 });
  pen.stroke();
}

function drawBox(pen, { node, x, y }, zoom, isChosen, isMarked, isTicked) {
  const kind = kindOf(node);
  const frame = [x - BOX.width / 2, y - BOX.height / 2, BOX.width, BOX.height];
  if (zoom < 0.3) {
    pen.fillStyle = isChosen || isMarked ? "#0f172a" : kind.line;
    return pen.fillRect(...frame.slice(0, 2), Math.max(BOX.width, 6 / zoom), Math.max(BOX.height, 1 / zoom));
  }
  pen.beginPath();
  pen.roundRect(...frame, 7);
  pen.lineWidth = isChosen ? 3.5 : isMarked ? 2.5 : 1.2;
  Object.assign(pen, { fillStyle: kind.fill, strokeStyle: isChosen || isMarked ? "#0f172a" : kind.line });
  pen.fill();
  pen.stroke();
  Object.assign(pen, { textAlign: "center", fillStyle: "#0f172a", font: "600 13px system-ui, sans-serif" });
  pen.fillText(endThatFits(pen, node.name || node.tensor, BOX.width - 12), x, y - 10);
  Object.assign(pen, { fillStyle: "#475569", font: "11px system-ui, sans-serif" });
  pen.fillText(node.device === "port" ? t(node.op) : node.op, x, y + 6, BOX.width - 10);
  pen.fillText(shapeText(node.shape), x, y + 20, BOX.width - 10);
  if (!isTicked) return;
  Object.assign(pen, { fillStyle: "#b45309", font: "700 15px system-ui, sans-serif" });
  pen.fillText("✓", x + BOX.width / 2 - 12, y + 21);
}

// Long names are paths, which differ at their ends.
function endThatFits(pen, name, width) {
  let text = name.length > 40 ? `…${name.slice(-40)}` : name;
  while (text.length > 2 && pen.measureText(text).width > width) text = `…${text.slice(2)}`;
  return text;
}

function layerDetails(node) {
  const facts = {
    "Operator": node.device === "port" ? t(node.op) : node.op,
    "Source nodes": node.source_nodes && someOf(node.source_nodes.map((each) => each.name || each.op), 12),
    "Holds": node.contents && someOf(node.contents, 12),
    "Device": node.device !== "port" && (node.device === "npu" ? "NPU" : "CPU"),
    "Type": node.dtype,
    "Shape": shapeText(node.shape),
    "Multiply-adds": node.macs && node.macs.toLocaleString("en"),
    "Estimated time": node.time_us && duration(node.time_us),
    "Limited by": node.time_us && t(node.bound),
    "SQNR so far": node.sqnr_db && decibels(node.sqnr_db),
    "SQNR alone": node.own_sqnr_db && decibels(node.own_sqnr_db),
    "Its rounding limits the outputs to": node.effect_db && decibels(node.effect_db),
  };
  const pairs = Object.entries(facts).filter(([, value]) => value);
  return [el("h3", node.name), el("dl", pairs.map(([key, value]) => [el("dt", t(key)), el("dd", value)]))];
}
