const MARGIN = { left: 72, right: 12, top: 10, bottom: 28 };

const axisText = (text) => text.replace(/\.0+ /, " ");

function roundStep(span) {
  const power = 10 ** Math.floor(Math.log10(span / 4));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => span / step <= 6);
}

// A series has `label`, `line` (a colour), `values`, and `style`: "line", "area", "dots" or "bars".
// Bars take their layers' colours.
function layerChart(layers, series, format, onPick) {
  const known = series.flatMap((each) => each.values).filter(Number.isFinite);
  const least = known.reduce((a, b) => Math.min(a, b), 0);
  const most = known.reduce((a, b) => Math.max(a, b), least + 1);
  const step = roundStep(most - least);
  const [low, high] = [Math.floor(least / step) * step, Math.ceil(most / step) * step];
  const readout = el("p.readout");
  let hovered = -1;

  const canvas = liveCanvas("chart", (pen, width, height) => {
    const pitch = (width - MARGIN.left - MARGIN.right) / layers.length;
    const floor = height - MARGIN.bottom;
    const x = (place) => MARGIN.left + (place + 0.5) * pitch;
    const y = (value) => floor - ((value - low) / (high - low)) * (floor - MARGIN.top);
    pen.textAlign = "right";
    for (let value = low; value <= high + step / 2; value += step) {
      pen.fillStyle = "#e2e8f0";
      pen.fillRect(MARGIN.left, y(value), width, 1);
      pen.fillStyle = "#64748b";
      pen.fillText(axisText(format(value)), MARGIN.left - 8, y(value) + 4);
    }
    pen.textAlign = "center";
    pen.fillText(t("Layers, in running order"), (width + MARGIN.left) / 2, height - 6);
    pen.fillStyle = "#cbd5e1";
    if (hovered >= 0) pen.fillRect(x(hovered) - 0.5, MARGIN.top, 1, floor - MARGIN.top);
    for (const { values, style, line } of [...series].reverse()) {
      Object.assign(pen, { fillStyle: line, strokeStyle: line, lineWidth: 2 });
      pen.beginPath();
      if (style === "area") pen.moveTo(x(0), y(0));
      values.forEach((value, place) => {
        if (!Number.isFinite(value)) return;
        if (style === "bars") {
          const thickness = Math.min(Math.max(0.8 * pitch, 1), 40);
          pen.fillStyle = kindOf(layers[place]).line;
          pen.fillRect(x(place) - thickness / 2, y(value), thickness, y(0) - y(value));
        } else if (style === "dots") pen.fillRect(x(place) - 2, y(value) - 2, 4, 4);
        else pen.lineTo(x(place), y(value));
      });
      if (style === "area") {
        pen.lineTo(x(values.length - 1), y(0));
        pen.fillStyle = `${line}33`;
        pen.fill();
      }
      pen.stroke();
    }
  });

  canvas.onmousemove = ({ offsetX }) => {
    const share = (offsetX - MARGIN.left) / (canvas.clientWidth - MARGIN.left - MARGIN.right);
    hovered = Math.min(Math.max(Math.floor(share * layers.length), 0), layers.length - 1);
    if (hovered < 0) return;
    const figures = series
      .filter(({ values }) => Number.isFinite(values[hovered]))
      .map(({ label, values }) => `${t(label)}: ${format(values[hovered])}`);
    readout.textContent = [layers[hovered].name, layers[hovered].op, ...figures].join("  ·  ");
    canvas.redraw();
  };
  canvas.onclick = () => hovered >= 0 && onPick?.(layers[hovered]);
  const keys = series[0].style === "bars" ? [...new Set(layers.map(kindOf))] : series;
  return el("div", legend(keys), canvas, readout);
}

function axisOver(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const step = roundStep(Math.max(most - least, 1));
  const [low, high] = [Math.floor(least / step), Math.floor(most / step) + 1];
  const marks = Array.from({ length: high - low + 1 }, (_, place) => (low + place) * step);
  return { marks, shareOf: (value) => (value / step - low) / (high - low) };
}

// A line through points, with an element of `marks` on each. An axis has `values` and a `format`.
function pointChart(across, up, marks) {
  const [xs, ys] = [axisOver(across.values), axisOver(up.values)];
  const margin = { ...MARGIN, left: 56, right: 34, bottom: 44 };
  const canvas = liveCanvas("chart", (pen, width, height) => {
    const x = (value) => margin.left + xs.shareOf(value) * (width - margin.left - margin.right);
    const y = (value) => margin.top + (1 - ys.shareOf(value)) * (height - margin.top - margin.bottom);
    pen.textAlign = "right";
    for (const value of ys.marks) {
      pen.fillStyle = "#e2e8f0";
      pen.fillRect(margin.left, y(value), width - margin.left - margin.right, 1);
      pen.fillStyle = "#64748b";
      pen.fillText(axisText(up.format(value)), margin.left - 12, y(value) + 4);
    }
    pen.textAlign = "center";
    const every = Math.ceil((64 * xs.marks.length) / (width - margin.left));
    for (const value of xs.marks.filter((_, place) => place % every === 0)) {
      pen.fillText(axisText(across.format(value)), x(value), height - 24);
    }
    pen.fillText(across.label, (width + margin.left - margin.right) / 2, height - 6);
    pen.beginPath();
    across.values.forEach((value, place) => pen.lineTo(x(value), y(up.values[place])));
    Object.assign(pen, { strokeStyle: "#93c5fd", lineWidth: 2 });
    pen.stroke();
  });
  const plot = el("div.plot", marks);
  plot.style.inset = `${margin.top}px ${margin.right}px ${margin.bottom}px ${margin.left}px`;
  marks.forEach((mark, place) => Object.assign(mark.style, {
    left: `${100 * xs.shareOf(across.values[place])}%`,
    top: `${100 - 100 * ys.shareOf(up.values[place])}%`,
  }));
  return el("div.points", canvas, plot);
}
