// Ticks name the layers that a rebuild gives another type, by their outputs. The page owns them:
// a view reads `page.ticks`, and hands new ones to `page.setTicks`.

const NO_TICKS = Object.freeze({ wide: Object.freeze([]), narrow: Object.freeze([]) });
const FLOAT16_IO = "<inputs and outputs>"; // as in ticks.py

function withTicks(ticks, side, tensors, isOn) {
  const named = new Set(tensors);
  const others = ticks[side].filter((each) => !named.has(each));
  return { ...ticks, [side]: isOn ? [...others, ...named] : others };
}

function haveSameTicks(one, other) {
  const key = ({ wide, narrow }) => JSON.stringify([[...wide].sort(), [...narrow].sort()]);
  return key(one) === key(other);
}

function ticksText({ wide, narrow }) {
  const count = wide.filter((each) => each !== FLOAT16_IO).length;
  return [
    count > 0 && (count === 1 ? t("1 layer will get 16 bits.") : t("{0} layers will get 16 bits.", count)),
    narrow.length > 0 &&
      (narrow.length === 1 ? t("1 layer will go back to 8 bits.") : t("{0} layers will go back to 8 bits.", narrow.length)),
    count < wide.length && t("The inputs and outputs will be float16."),
  ].filter(Boolean).join(" ");
}

// The checkbox that gives a layer the other width, if it can have it.
function layerTick(facts, page, layer, name) {
  const side = layer.returnable ? "narrow" : layer.switchable && facts.wide_type !== "int8" && "wide";
  if (!side || !page.setTicks) return null;
  const box = el("input", {
    type: "checkbox",
    name,
    id: `${name}-${facts.nodes.indexOf(layer)}`,
    checked: page.ticks[side].includes(layer.tensor),
    onchange: () => page.setTicks(withTicks(page.ticks, side, [layer.tensor], box.checked)),
  });
  return el("label", box, " ", side === "wide" ? t("Use 16 bits") : t("Back to 8 bits"));
}
