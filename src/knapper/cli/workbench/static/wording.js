// Knapper's messages speak of flags, commands and paths. Here they get the page's names for those.

export const LABELS = {
  target: "Chip", recipe: "Recipe", classes: "Class names", photos: "Calibration photos", effort: "Effort",
  inputs: "Input shapes", outputs: "Output tensors", mean: "Mean", std: "Std", colours: "Colour order",
  resize: "Resizing", cut_head: "Cut the head", split_outputs: "Split outputs", constants: "Constant inputs",
  state: "State", op_target: "Layer placement", io: "Input and output type", quantized_type: "Quantized type",
  algorithm: "Range algorithm", time_budget: "Time budget", accuracy_goal: "Accuracy goal",
  labels: "Labels", label_offset: "Label offset", time_limit: "Time limit", accept_loss: "Write it anyway",
};

// The flags that are not spelled like their fields.
const FIELDS = {
  "-t": "target", "--dataset": "photos", "--input": "inputs", "--output-tensor": "outputs", "--bgr": "colours",
  "--rgb": "colours", "--constant": "constants", "--type": "quantized_type",
};

const PHRASES = {
  "--no-cut-head": "“Cut the head: no”",
  "--format rknn": "the .rknn",
  "--decoder FILE.py": "a decoder of your own (command line only)",
  "--custom-ops FILE.py": "a file of custom operators (command line only)",
  "--then": "a second model (command line only)",
  "`knapper analyze`": "the Accuracy tab",
  "`knapper check`": "the check beside the form",
  "`knapper inspect`": "the Graph tab",
};

// A word in quotes is the user's own, and one in backticks is for a terminal.
const MENTION = new RegExp(
  `${Object.keys(PHRASES).join("|")}|\`[^\`]*\`|(?<!\\w)'[^']*'|(?<![\\w/.-])(--[a-z][a-z-]*|-t(?= rk))`, "g");
const UPLOADED = /(?<![\w.-])(?:[\w:.~/\\-]*[/\\])?(?:models|photos|classes|labels|builds)[/\\]\d+[/\\](?:files|tasks[/\\]photo|(?=list\.txt))([/\\]?)(list\.txt)?/g;

function renamed(mention, flag, place, text) {
  if (Object.hasOwn(PHRASES, mention)) {
    const phrase = t(PHRASES[mention]);
    return /(^|\. )$/.test(text.slice(0, place)) ? phrase[0].toUpperCase() + phrase.slice(1) : phrase;
  }
  if (!flag) return mention;
  const field = FIELDS[flag] ?? flag.slice(2).replaceAll("-", "_");
  return Object.hasOwn(LABELS, field) ? `“${t(LABELS[field])}”` : t("an option of the command line");
}

const translated = said;

// The report's views call it too.
window.said = (text) => translated(text)
  ?.replace(UPLOADED, (_, slash, list) => (slash ? list ?? "" : t("(your upload)")))
  .replace(MENTION, renamed);
