// Chooses an upload: new files, or earlier ones. A picker is {name, kind, chosen(), use(id, isJoined)},
// with `addsTo()` if new files may join the chosen ones, and `isSingle` if it takes one file.

import { actionError, button, dateOf, errorNote, fold, select } from "./controls.js";
import { dropZone, fileButton } from "./dropping.js";
import { keyed } from "./patch.js";
import { ask, fetched, refresh } from "./server.js";
import { act, itemOf, set, state } from "./state.js";
import { upload } from "./uploading.js";

const MOST_LISTED = 500;

export function labelOf(kind, item) {
  const count = item.count > 1 && t("{0} files", item.count);
  const name = kind === "photos" && item.count > 1 ? `${item.name}…` : item.name;
  return [`#${item.id} ${name}`, count, bytes(item.size ?? 0), dateOf(item)].filter(Boolean).join(" · ");
}

export function pickerView(picker) {
  const { name, kind, isSingle } = picker;
  const send = (files) => upload(picker, isSingle ? files.slice(0, 1) : files);
  const adds = kind === "photos" && picker.addsTo();
  return keyed(name, el("div.picker",
    dropZone(name, send,
      fileButton(isSingle ? "Choose a file" : adds ? "Add files" : "Choose files", { name, multiple: !isSingle }, send),
      !isSingle && fileButton(adds ? "Add a folder" : "Choose a folder", { name: `${name}-folder`, webkitdirectory: true }, send),
      el("span.hint", t(isSingle ? "or drop it here" : "or drop them here"))),
    actionError(`drop ${name}`), statusView(picker), chosenView(picker), actionError(`edit ${name}`)));
}

function statusView(picker) {
  const { sending, error, files, leftOut, joined } = state.uploads[picker.name] ?? {};
  if (sending) {
    return el("div.sending.row", { role: "status" },
      el("span.hint", t("Uploading {0} of {1}…", Math.min(sending.done + 1, sending.count), sending.count)),
      el("progress", { value: sending.bytes / (sending.total || 1) }), button("Cancel", () => sending.stopper.abort()));
  }
  const dismiss = button("Dismiss", () => set(state.uploads, { [picker.name]: {} }));
  return [
    error && el("div.failed", errorNote(error.message), el("div.row", files && button("Try again", () => upload(picker, files)), dismiss)),
    joined && picker.kind === "models" && hint(t("The new files joined the earlier ones, as parts of one model.")),
    leftOut?.length > 0 && leftOutView(leftOut),
  ];
}

function leftOutView(leftOut) {
  const byReason = new Map();
  for (const { name, error } of leftOut) byReason.has(error) ? byReason.get(error).push(name) : byReason.set(error, [name]);
  return el("div.warning.left-out", el("b", t("Left out: {0}", leftOut.length)), el("ul", [...byReason].slice(0, MOST_LISTED)
    .map(([reason, names]) => el("li", !reason.includes(names[0]) && [el("b", someOf(names, 20)), " – "], said(t(reason))))));
}

function chosenView(picker) {
  const { name, kind } = picker;
  const [items, item] = [state.server[kind], itemOf(kind, picker.chosen())];
  if (!items.length) return null;
  const use = (id, isJoined = false) => {
    picker.use(id, isJoined);
    state.actions[`edit ${name}`] = {};
    set(state.uploads, state.uploads[name]?.sending ? {} : { [name]: {} });
  };
  const edit = (method, route, body) => act(`edit ${name}`, async () => {
    const id = await ask(method, `${kind}/${item.id}${route}`, body);
    await refresh(() => use(id, id !== null));
  });
  const options = [[null, t(item ? "Use none" : "Earlier uploads")], ...items.map((each) => [each.id, labelOf(kind, each)])];
  const remove = () => confirm(t("Delete this upload?")) && edit("DELETE", "");
  return [
    el("div.chosen.row", select(`${name}-chosen`, options, item?.id ?? null, use, { ariaLabel: t("Earlier uploads") }),
      item && button("Delete", remove)),
    item?.listed !== undefined && hint(t("The list gives {0} sample(s).", item.listed)),
    item?.missing?.length > 0 && el("p.warning", t("The list names files that aren't here, so their lines are skipped: {0}", someOf(item.missing))),
    item?.count > 1 && fold(`files ${name}`, t("Its files"), () => filesView(kind, item, (file) => edit("POST", "/without", { name: file }))),
  ];
}

function filesView(kind, item, remove) {
  const { value: names = [], error } = fetched(`${kind}/${item.id}`);
  const row = (name) => el("li", el("span", name), button("Remove", () => remove(name), {}, ".link"));
  return [
    error && errorNote(error.message), el("ul.files", names.slice(0, MOST_LISTED).map(row)),
    names.length > MOST_LISTED && hint(t("and {0} more", names.length - MOST_LISTED)),
  ];
}
