// Lays a small graph out in rows. Boxes have a `width` and a `height`, and get `x` and `y`, their
// top left corner. Arrows have a `tail` and a `head`, and get a `path`.

const LAYOUT = { margin: 28, gapX: 18, gapY: 18, sweeps: 4, rounds: 24 };

// Boxes in an order that runs, as far as cycles allow.
function runningOrder(boxes, arrows) {
  const tails = new Map(boxes.map((box) => [box, []]));
  for (const { tail, head } of arrows) tails.get(head).push(tail);
  const seen = new Set();
  const order = [];
  function visit(box) {
    if (seen.has(box)) return;
    seen.add(box);
    tails.get(box).forEach(visit);
    order.push(box);
  }
  boxes.forEach(visit);
  return order;
}

// Nodes and values take turns. A node lies just above its first reader, and a value just below its node.
function assignRows(order, forward) {
  const into = (box) => forward.filter((arrow) => arrow.head === box).map((arrow) => arrow.tail.row);
  const outOf = (box) => forward.filter((arrow) => arrow.tail === box).map((arrow) => arrow.head.row);
  for (const box of order) box.row = Math.max(box.isValue ? -1 : 0, ...into(box)) + 1;
  for (const box of [...order].reverse()) {
    const read = forward.filter((a) => a.tail === box && (box.isValue || outOf(a.head).length));
    if (read.length) box.row = Math.min(...read.map((arrow) => arrow.head.row)) - 1;
  }
  for (const box of order) if (box.isValue && into(box).length) box.row = Math.max(...into(box)) + 1;
}

// An arrow passes each row through a bend, which all arrows from one box share.
function rowsWithBends(order, forward) {
  const rows = range(0, Math.max(...order.map((box) => box.row)) + 1).map(() => []);
  function add(item) {
    rows[item.row].push(Object.assign(item, { above: [], below: [] }));
    return item;
  }
  function join(upper, lower) {
    upper.below.push(lower);
    lower.above.push(upper);
    return lower;
  }
  order.forEach(add);
  for (const arrow of forward) {
    arrow.stops = [arrow.tail];
    for (let last = arrow.tail; last.row + 1 < arrow.head.row; arrow.stops.push(last)) {
      last = last.bend ??= join(last, add({ row: last.row + 1, width: 0, height: 0 }));
    }
    arrow.stops.push(join(arrow.stops.at(-1), arrow.head));
  }
  return rows.filter((row) => row.length);
}

function untangle(rows) {
  const number = (row) => row.forEach((item, i) => (item.place = (i + 0.5) / row.length));
  rows.forEach(number);
  for (let sweep = 0; sweep < LAYOUT.sweeps; sweep++) {
    const side = sweep % 2 ? "above" : "below";
    for (const row of sweep % 2 ? rows : [...rows].reverse()) {
      for (const item of row) if (item[side].length) item.place = sum(item[side], (near) => near.place) / item[side].length;
      number(row.sort((a, b) => a.place - b.place));
    }
  }
}

// Puts each item of a row as near to its wish as their order allows. Those that collide move as one.
function pack(row, wish) {
  const blocks = [];
  let end = 0;
  for (const item of row) {
    // A node keeps room for the label below it, so that arrows pass both in one line.
    const span = Math.max(item.width, item.below.length === 1 && item.below[0].isValue ? item.below[0].width : 0);
    item.offset = end + span / 2;
    end += span + LAYOUT.gapX;
    let block = { items: [item], shift: wish(item) - item.offset };
    while (blocks.length && blocks.at(-1).shift > block.shift) {
      const left = blocks.pop();
      const items = [...left.items, ...block.items];
      block = { items, shift: (left.shift * left.items.length + block.shift * block.items.length) / items.length };
    }
    blocks.push(block);
  }
  for (const { items, shift } of blocks) for (const item of items) item.centre = item.offset + shift;
}

const middleOf = (items) => (items.length ? sum(items, (item) => item.centre) / items.length : null);
const isLinked = ({ above }) => above.length === 1 && above[0].below.length === 1;

function align(rows) {
  for (const row of rows) pack(row, () => 0);
  for (let round = 0; round < LAYOUT.rounds; round++) {
    for (const row of round % 2 ? rows : [...rows].reverse()) {
      pack(row, (item) => {
        // A value follows its node, and a bend the one before, which keeps arrows straight.
        const follows = round % 2 && (item.isValue || !item.width) && item.above.length;
        const near = follows ? item.above : [...item.above, ...item.below];
        return middleOf(near) ?? item.centre;
      });
    }
  }
  // In the end each item stands over those that it leads to, so that a chain is one straight line.
  for (const row of [...rows].reverse()) pack(row, (item) => middleOf(item.below) ?? item.centre);
  for (const row of rows) pack(row, (item) => (isLinked(item) ? item.above[0].centre : item.centre));
}

function pathThrough(stops) {
  const [tail, head] = [stops[0], stops.at(-1)];
  let path = `M${tail.centre},${tail.y + tail.height}`;
  for (let i = 1; i < stops.length; i++) {
    const [from, to] = [stops[i - 1], stops[i]];
    const reach = to === head ? head.width / 2 - 12 : 0;
    const x = to.centre + clamped((from.centre - to.centre) / 4, -reach, reach);
    const top = to.top - (to === head && head.look !== "value" ? 6 : 0);
    const middle = (from.bottom + top) / 2;
    path += `V${from.bottom}C${from.centre},${middle} ${x},${middle} ${x},${top}`;
  }
  return `${path}V${head.y}`;
}

function layOut(boxes, arrows) {
  if (!boxes.length) return { width: 0, height: 0 };
  const order = runningOrder(boxes, arrows);
  const forward = arrows.filter(({ tail, head }) => order.indexOf(tail) < order.indexOf(head));
  assignRows(order, forward);
  const rows = rowsWithBends(order, forward);
  untangle(rows);
  align(rows);
  const left = Math.min(...rows.map(([first]) => first.centre - first.width / 2)) - LAYOUT.margin;
  let bottom = LAYOUT.margin - LAYOUT.gapY;
  for (const row of rows) {
    // Arrows that go far sideways need room to be told apart.
    const sideways = Math.max(0, ...row.flatMap((item) => item.above.map((upper) => Math.abs(upper.centre + left - item.centre))));
    const top = bottom + (row.every((item) => !item.width || item.look === "value") ? 8 : LAYOUT.gapY) + Math.min(sideways / 8, 40);
    bottom = top + Math.max(...row.map((item) => item.height));
    for (const item of row) {
      item.centre -= left;
      Object.assign(item, { top, bottom, x: item.centre - item.width / 2, y: (top + bottom - item.height) / 2 });
    }
  }
  for (const arrow of arrows) arrow.path = pathThrough(arrow.stops ?? [arrow.tail, arrow.head]);
  const right = Math.max(...rows.map((row) => row.at(-1).x + row.at(-1).width));
  return { width: right + LAYOUT.margin, height: bottom + LAYOUT.margin };
}
