// Files from a dialog or a drop, as {path, file}.

import { button } from "./controls.js";
import { keyed } from "./patch.js";
import { act, set, state } from "./state.js";

const isHidden = (path) => /(^|\/)(\.|__MACOSX\/|Thumbs\.db$|desktop\.ini$)/.test(path);
const visible = (files) => files.filter(({ path }) => !isHidden(path));

export function fileButton(label, properties, onFiles) {
  const onchange = ({ target }) => {
    const files = [...target.files].map((file) => ({ path: file.webkitRelativePath || file.name, file }));
    target.value = "";
    if (files.length) onFiles(visible(files));
  };
  const open = (event) => event.currentTarget.nextElementSibling.click();
  return [button(label, open), el("input", { type: "file", hidden: true, onchange, ...properties })];
}

export function dropZone(name, onFiles, ...children) {
  const hover = (hovered) => state.hovered !== hovered && set(state, { hovered });
  const ondrop = (event) => {
    event.preventDefault();
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const entries = items.map((item) => item.webkitGetAsEntry() ?? item.getAsFile()); // gone after this event
    hover(null);
    if (!entries.length) return;
    act(`drop ${name}`, async () => {
      const files = await Promise.all(entries.map(filesIn)).catch(() => {
        throw new Error("The browser can't read what was dropped. Choose it with the button.");
      });
      onFiles(visible(files.flat()));
    });
  };
  const handlers = { ondrop, ondragover: () => hover(name), ondragleave: () => hover(null) };
  return keyed(name, el(state.hovered === name ? "div.drop.row.over" : "div.drop.row", handlers, children));
}

async function filesIn(entry) {
  if (entry instanceof File) return [{ path: entry.name, file: entry }];
  if (isHidden(entry.name)) return [];
  if (entry.isFile) return [{ path: entry.fullPath.slice(1), file: await new Promise((...ends) => entry.file(...ends)) }];
  const [reader, found] = [entry.createReader(), []];
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length;) {
    for (const each of some) found.push(await filesIn(each));
  }
  return found.flat();
}

// Beside a zone, a drop would make the browser leave the page for the file.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
