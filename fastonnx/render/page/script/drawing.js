// Decides what is drawn of a place: a few nodes, and the values between them.
// As in `fastonnx draw`, a constant is a part of the nodes that read it.

const MOST = { near: 36, inGroup: 70, abreast: 4, branches: 6, values: 8, lines: 3, doors: 3, letters: 40, width: 270 };

const flowsInto = (node) => readsOf(node).filter((value) => !isConstant(value));
const flowsOut = (node) => node.outputs.filter((value) => value.id);

// The nodes up to `steps` before and after a node or a value, the nearest first.
function neighbours(centre, steps) {
  const isNode = centre.kind === "node";
  const chosen = new Set(isNode ? [centre] : []);
  const few = (items) => [...new Set(items)].filter((node) => node && !chosen.has(node)).slice(0, MOST.branches);
  const before = (node) => few(flowsInto(node).filter((value) => value.body === node.body).map((value) => value.producer));
  const after = (node) => few(flowsOut(node).slice(0, MOST.values).flatMap(consumersOf));
  let [up, down] = isNode ? [before(centre), after(centre)] : [few([centre.producer]), few(consumersOf(centre))];
  for (let step = 0; step < steps; step++) {
    const room = Math.max(MOST.near - chosen.size, 0);
    up = up.slice(0, Math.max(room >> 1, room - down.length));
    down = down.slice(0, room - up.length);
    for (const node of [...up, ...down]) chosen.add(node);
    [up, down] = [[...new Set(up.flatMap(before))], [...new Set(down.flatMap(after))]];
  }
  return [...chosen];
}

// The start of a group that is too large to draw: the nodes that lie farthest from its end, and
// only a few at each distance. The first nodes of a file may all lie side by side.
function firstNodes(members) {
  const distances = new Map();
  const farthest = (items, distance) => items.reduce((most, item) => Math.max(most, distance(item) ?? 0), 0);
  const valueDistance = memoised((value) => farthest(consumersOf(value), (node) => distances.get(node)));
  for (const node of [...members].reverse()) distances.set(node, farthest(flowsOut(node), valueDistance) + 1);
  const rows = [];
  for (const node of members) (rows[distances.get(node)] ??= []).push(node);
  return rows.reverse().flatMap((row) => row.slice(0, MOST.abreast)).slice(0, MOST.inGroup);
}

const ruler = document.createElement("canvas").getContext("2d");

function widthOf(line, font) {
  ruler.font = `${font} system-ui, sans-serif`;
  return Math.min(Math.ceil(ruler.measureText(line).width) + 22, MOST.width);
}

function sized(box) {
  box.title = abridged(box.title, box.look === "value" ? MOST.letters : 30);
  box.lines = box.lines.map((line) => abridged(line, MOST.letters));
  const small = [...box.lines, ...(box.doors ?? []).map((door) => door.title)];
  const isLabel = box.look === "value" || box.look === "elsewhere";
  box.width = Math.max(widthOf(box.title, isLabel ? "11px" : "600 13px"), ...small.map((line) => widthOf(line, "11px")), isLabel ? 0 : 72);
  box.height = (isLabel ? 20 : 30) + 15 * box.lines.length + 24 * (box.doors?.length ?? 0);
  return box;
}

// Most values of a model have one data type, which would only lengthen their labels.
const usualType = memoised(() => commonest(values.map(({ type }) => type.match(/^B?FLOAT\w*/)?.[0]).filter(Boolean)));

function valueLabel({ brief, briefContents }) {
  if (briefContents) return `= ${briefContents}`;
  return brief.startsWith(`${usualType()}[`) ? brief.slice(usualType().length) : brief || "?";
}

// A long type takes two lines, parted between two axes.
function wrapped(type) {
  const cut = type.length > MOST.letters ? type.indexOf(", ", type.length / 2 - 8) : -1;
  return cut < 0 ? [type] : [type.slice(0, cut + 1), type.slice(cut + 2)];
}

function valueBox(value, centre, isOutside) {
  const port = isConstant(value) ? "weighted" : value.isInput ? "input" : value.isOutput ? "output" : "";
  const look = isOutside || !isDefined(value) ? "elsewhere" : port || (value === centre ? "node" : "value");
  const [title, ...lines] = look === "value" ? wrapped(valueLabel(value)) : [port ? value.name : ownName(value), ...wrapped(value.brief)];
  return sized({ item: value, isValue: true, look, title, lines: lines.filter(Boolean), note: `${value.name}\n${value.type}` });
}

function nodeBox(node, hidden, usualScope) {
  const constants = [...new Set(node.inputs)].filter(isConstant);
  const isWeight = (value) => value.type.includes("[") && !value.type.endsWith("[]") && !value.contents;
  const weights = constants.filter(isWeight).map((value) => value.type);
  const settings = attributesOf(node).filter(([, setting]) => !setting.startsWith("graph("));
  const details = [...weights, ...settings.map((pair) => abridged(pair.join("="), 28))];
  if (details.length > MOST.lines) details.splice(MOST.lines - 1, Infinity, `and ${counted(details.length - MOST.lines + 1)} more`);
  // PyTorch names a node after its operator, and then its scope says more.
  const saysNothing = ownName(node).replace(/^node_|_?\d*$/g, "").toLowerCase() === node.operator.name.toLowerCase();
  const name = saysNothing ? node.scope !== usualScope && node.scope.name : ownName(node);
  const lines = [name, ...details, macsOf(node) && macsText([node]), hidden && `${plural(hidden, "value")} not drawn`].filter(Boolean);
  const doors = doorsOf(node).slice(0, MOST.doors).map((body) => ({ title: `${abridged(titleOf(body), 30)} ›`, href: hrefOf(body) }));
  return sized({ item: node, look: weights.length ? "weighted" : "node", title: node.operator.name, lines, doors, note: node.name });
}

// Returns the values to draw for some nodes. Of a wide node's, those that join two of them come first.
function valuesBetween(members, centre) {
  const chosen = new Set(members);
  const read = new Set(members.flatMap(readsOf));
  const joins = (value) => value === centre || (read.has(value) && chosen.has(value.producer));
  const few = (all) => [...all.filter(joins), ...all.filter((value) => !joins(value))].slice(0, MOST.values);
  const drawn = members.flatMap((node) => [...few(flowsInto(node)), ...few(flowsOut(node))]);
  return new Set(centre?.kind === "value" ? [centre, ...drawn] : drawn);
}

// A click on an arrow leads away from the centre, to the next node if there is one.
function arrowTarget({ tail, head }, centre) {
  const value = (tail.isValue ? tail : head).item;
  if (centre && tail.y < centre.y) return value.producer ?? value;
  return tail.isValue ? head.item : (consumersOf(value)[0] ?? value);
}

// Returns the drawing of some nodes. `centre` is the node or value that it is about, if any.
function drawingOf(members, centre, ports = []) {
  const chosen = new Set(members);
  const drawn = new Set([...valuesBetween(members, centre), ...ports]);
  const graphs = new Set([centre?.body, ...members.map((node) => node.body)]);
  const boxes = new Map();
  const usualScope = members.length > 1 && (centre ? members[0].scope : commonest(members.map((node) => node.scope)));
  for (const node of [...members].sort((a, b) => a.id - b.id)) {
    const hidden = [...flowsInto(node), ...flowsOut(node)].filter((value) => !drawn.has(value));
    boxes.set(node, nodeBox(node, hidden.length, usualScope));
  }
  for (const value of drawn) {
    const isOutside = members.length && !graphs.has(value.body);
    const box = valueBox(value, centre, isOutside);
    box.goesUp = value.producer && !chosen.has(value.producer);
    box.goesDown = !isOutside && consumersOf(value).some((node) => !chosen.has(node));
    boxes.set(value, box);
  }
  const arrows = [];
  for (const node of members) {
    const box = boxes.get(node);
    for (const value of readsOf(node).filter((read) => drawn.has(read))) {
      arrows.push({ tail: boxes.get(value), head: box, captured: !node.inputs.includes(value), note: value.name });
    }
    for (const value of new Set(flowsOut(node).filter((made) => drawn.has(made)))) {
      arrows.push({ tail: box, head: boxes.get(value), plain: boxes.get(value).look === "value", note: value.name });
    }
  }
  const size = layOut([...boxes.values()], arrows);
  for (const [item, box] of boxes) Object.assign(box, { id: hrefOf(item), href: hrefOf(item), isCentre: item === centre });
  for (const arrow of arrows) {
    arrow.href = hrefOf(arrowTarget(arrow, boxes.get(centre)));
    arrow.ends = [arrow.tail.id, arrow.head.id];
    arrow.minor = Boolean((arrow.tail.isValue ? arrow.tail : arrow.head).item.contents);
    arrow.isNear = arrow.tail.isCentre || arrow.head.isCentre;
  }
  return { ...size, boxes: [...boxes.values()], arrows, frames: [], labels: [] };
}
