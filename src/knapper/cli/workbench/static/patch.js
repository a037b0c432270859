// Makes the document like a freshly drawn tree by changing only what differs, so that focus, the
// caret and scrolling stay. A handler must therefore use its event's target, not a drawn element.

const HANDLERS = ["onclick", "oninput", "onchange", "ondragover", "ondragleave", "ondrop"];

export function keyed(key, element) {
  element.dataset.key = key;
  return element;
}

// A view that looks after its own elements, as one with a canvas does. It is drawn anew only when
// `version` changes.
export const kept = (key, version, draw) => Object.assign(keyed(key, el("div.kept")), { view: { version, draw } });

export function patch(root, drawn) {
  patchChildren(root, drawn);
  for (const holder of root.querySelectorAll(".kept")) {
    if (holder.shownVersion !== holder.view.version) redraw(holder);
  }
}

function redraw(holder) {
  const focused = holder.contains(document.activeElement) && document.activeElement.id;
  const inside = (selector) => [...holder.querySelectorAll(selector)];
  const opened = inside("details").map((each) => each.open);
  const scrolled = inside(".scrolling").map((each) => [each.scrollLeft, each.scrollTop]);
  const place = [scrollX, scrollY];
  const content = [holder.view.draw()].flat(Infinity).filter(Boolean);
  holder.shownVersion = holder.view.version;
  if (content.length === 1 && content[0] === holder.firstChild) return;
  holder.replaceChildren(...content);
  inside("details").forEach((each, n) => (each.open = opened[n] ?? each.open));
  inside(".scrolling").forEach((each, n) => each.scrollTo(...(scrolled[n] ?? [0, 0])));
  if (opened.length || scrolled.length) scrollTo(...place);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

const identityOf = (node) => [node.nodeName, node.classList?.[0], node.dataset?.key, node.name].join();

function patchChildren(parent, drawn) {
  const [old, fresh] = [[...parent.childNodes], [...drawn.childNodes]];
  const twins = twinsAmong(old, fresh);
  const staying = new Set(twins.values());
  for (const node of old) if (!staying.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of fresh) {
    if (twins.has(node)) {
      patchNode(next, node);
      next = next.nextSibling;
    } else parent.insertBefore(node, next);
  }
}

// The longest common subsequence, so that no node has to move. The one with the focus counts most.
function twinsAmong(old, fresh) {
  const [ours, theirs, twins] = [old.map(identityOf), fresh.map(identityOf), new Map()];
  let start = 0;
  for (; start < fresh.length && ours[start] === theirs[start]; start++) twins.set(fresh[start], old[start]);
  const best = Array.from({ length: old.length - start + 1 }, () => new Uint32Array(fresh.length - start + 1));
  const isTwin = (a, b) => ours[start + a] === theirs[start + b];
  const paired = (a, b) => best[a + 1][b + 1] + (old[start + a].contains(document.activeElement) ? 1000 : 1);
  for (let a = best.length - 2; a >= 0; a--) {
    for (let b = best[a].length - 2; b >= 0; b--) {
      best[a][b] = Math.max(best[a + 1][b], best[a][b + 1], isTwin(a, b) ? paired(a, b) : 0);
    }
  }
  for (let [a, b] = [0, 0]; best[a][b];) {
    if (isTwin(a, b) && best[a][b] === paired(a, b)) twins.set(fresh[start + b++], old[start + a++]);
    else if (best[a][b] === best[a + 1][b]) a++;
    else b++;
  }
  return twins;
}

function patchNode(node, drawn) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== drawn.data) node.data = drawn.data;
    return;
  }
  if (drawn.view) {
    node.view = drawn.view;
    return;
  }
  const { value, checked } = drawn; // a select forgets its value as its options move over
  for (const name of node.getAttributeNames()) if (!drawn.hasAttribute(name)) node.removeAttribute(name);
  for (const each of drawn.attributes) if (node.getAttribute(each.name) !== each.value) node.setAttribute(each.name, each.value);
  for (const name of HANDLERS) node[name] = drawn[name];
  patchChildren(node, drawn);
  if (node.matches("select, input:not([type=file])") && node.value !== value) node.value = value;
  if (node.type === "checkbox") node.checked = checked;
}
