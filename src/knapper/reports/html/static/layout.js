const BOX = { width: 170, height: 56, rowPitch: 84, gap: 18, laneWidth: 4 };

// Rows by depth. A tensor that skips rows gets one lane through them, however many layers read it,
// so the work grows with the tensors that are live and not with the edges.
function layOut(nodes) {
  const boxes = nodes.map((node) => ({ node, width: BOX.width, row: 0, lastRow: 0, x: 0 }));
  for (const box of boxes) {
    for (const source of box.node.sources) box.row = Math.max(box.row, boxes[source].row + 1);
  }
  const rows = [];
  for (const box of boxes) {
    (rows[box.row] ??= []).push(box);
    for (const source of box.node.sources) boxes[source].lastRow = Math.max(boxes[source].lastRow, box.row);
  }
  let above = new Map(); // by the box that a tensor comes from: where it leaves the row above
  const links = rows.map((row, depth) => {
    const lanes = [...above]
      .filter(([box]) => box.lastRow > depth)
      .map(([box, place]) => ({ width: BOX.laneWidth, carries: box, from: [place] }));
    for (const box of row) {
      Object.assign(box, { y: depth * BOX.rowPitch, carries: box });
      box.from = box.node.sources.map((source) => above.get(boxes[source]));
    }
    const items = [...row, ...lanes];
    spread(items);
    above = new Map(items.map((item) => [item.carries, item]));
    return items.flatMap((item) => item.from.map((from) => [from.x, item.x, !item.node]));
  });
  return { boxes, rows, links };
}

// Each item goes under its sources, as far as its neighbours allow.
function spread(items) {
  for (const item of items) {
    item.wish = item.from.reduce((sum, from) => sum + from.x, 0) / (item.from.length || 1);
  }
  items.sort((a, b) => a.wish - b.wish);
  let edge = -Infinity;
  let pushed = 0;
  let weight = 0;
  for (const item of items) {
    item.x = Math.max(item.wish, edge + item.width / 2);
    edge = item.x + item.width / 2 + BOX.gap;
    pushed += (item.x - 0.8 * item.wish) * item.width; // and drifts back to the middle
    weight += item.width;
  }
  for (const item of items) item.x -= pushed / weight;
}
