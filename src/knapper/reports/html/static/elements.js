// Everything is built as elements, so a name from a model can only ever be text.

function el(description, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...children.flat(Infinity).filter((each) => each || each === 0));
  return element;
}

function table(headings, rows, numericFrom = Infinity) {
  const line = (tag, cells) =>
    el("tr", cells.map((cell, place) => el(place >= numericFrom ? `${tag}.number` : tag, cell)));
  const head = el("thead", line("th", headings.map((each) => t(each))));
  return el("div.scrolling", el("table", head, el("tbody", rows.map((row) => line("td", row)))));
}

// For cells that hold sentences. In a narrow window it scrolls sideways.
const wordyTable = (...parts) => el("div.wordy", table(...parts));

const card = (title, ...children) => el("section.card", title && el("h2", t(title)), children);
const hint = (text) => el("p.hint", text);
const percent = (share, digits = 1) => (share === null ? "∞" : `${(100 * share).toFixed(digits)}%`);
const decibels = (value) => (typeof value === "number" ? `${value.toFixed(1)} dB` : "–");
const duration = (us) => (us >= 1000 ? `${(us / 1000).toFixed(2)} ms` : `${us.toFixed(0)} µs`);
const bytes = (n) => (n >= 1e6 ? `${(n / 1e6).toFixed(2)} MB` : `${(n / 1e3).toFixed(1)} kB`);
const signed = (value, format) => `${value < 0 ? "−" : "+"}${format(Math.abs(value))}`;
const layerLink = (layer, page) => el("button.link", { onclick: () => page.showLayer(layer) }, layer.name || layer.tensor);
const shapeText = (shape) => shape.map((size) => (size < 0 ? "?" : size)).join("×");

function someOf(names, most = 3) {
  const rest = names.length > most ? ` ${t("and {0} more", names.length - most)}` : "";
  return names.slice(0, most).join(", ") + rest;
}

const KINDS = {
  narrow: { label: "NPU, 8 bits", fill: "#dbeafe", line: "#2563eb" },
  wide: { label: "NPU, 16 bits", fill: "#fef3c7", line: "#d97706" },
  host: { label: "CPU", fill: "#fce7f3", line: "#be185d" },
  port: { label: "Input or output", fill: "#f1f5f9", line: "#64748b" },
};

function kindOf(node) {
  if (node.device !== "npu") return KINDS[node.device];
  return node.dtype.endsWith("int8") ? KINDS.narrow : KINDS.wide;
}

function legend(entries) {
  return el("div.legend", entries.map(({ label, line }) => {
    const swatch = el("i");
    swatch.style.background = line;
    return el("span", swatch, t(label));
  }));
}

// Calls `draw(pen, width, height)` whenever the canvas is resized or `redraw` is called.
function liveCanvas(className, draw) {
  const canvas = el(`canvas.${className}`);
  let isAsked = false;
  const paint = () => {
    isAsked = false;
    const { clientWidth: width, clientHeight: height } = canvas;
    if (!width) return;
    const [across, down] = [width, height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
    const pen = canvas.getContext("2d");
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, width, height);
    pen.font = "12px system-ui, sans-serif";
    draw(pen, width, height);
  };
  canvas.redraw = () => {
    if (!isAsked) requestAnimationFrame(paint);
    isAsked = true;
  };
  new ResizeObserver(canvas.redraw).observe(canvas);
  return canvas;
}
