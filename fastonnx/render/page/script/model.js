// The model, from the columns that data.py writes. Value 0 is an omitted input or output.

const data = JSON.parse(byId("data").textContent);
const text = (id) => data.texts[id];

// Turns columns into objects. `worded` names the columns that point into the table of texts.
function records(columns, worded, extend = () => {}) {
  const keys = Object.keys(columns);
  return columns[keys[0]].map((_, id) => {
    const record = { id };
    for (const key of keys) record[key] = columns[key][id];
    for (const key of worded) record[key] = text(record[key]);
    extend(record);
    return record;
  });
}

const scopes = records(data.scopes, ["name"], (scope) => (scope.kind = "scope"));
for (const scope of scopes) {
  scope.parent = scopes[scope.parent];
  scope.trail = scope.parent ? [...scope.parent.trail, scope] : [];
}
const scopePath = memoised((scope) => scope.trail.map((step) => step.name).join("/"));

const operators = records(data.operators, ["name"]);
const bodies = records(data.bodies, ["name", "step", "role"], (body) => (body.kind = "body"));

const valueTypes = records(data.types, ["type", "brief", "contents", "briefContents"]);
const values = records(data.values, [], (value) => {
  const { type, brief, contents, briefContents } = valueTypes[value.type];
  Object.assign(value, { type, brief, contents, briefContents });
  value.kind = "value";
  value.body = bodies[value.body];
  value.producer = null;
  value.readers = [];
});

const nodes = records(data.nodes, [], (node) => {
  node.kind = "node";
  node.operator = operators[node.operator];
  node.scope = scopes[node.scope];
  node.body = bodies[node.body];
  node.inputs = node.inputs.map((id) => values[id]);
  node.outputs = node.outputs.map((id) => values[id]);
  for (const value of node.inputs) if (value.readers.at(-1) !== node) value.readers.push(node);
  for (const value of node.outputs) value.producer ??= node;
});

for (const body of bodies) {
  body.holder = nodes[body.holder];
  if (body.holder) (body.holder.bodies ??= []).push(body);
  body.inputs = body.inputs.map((id) => values[id]);
  body.outputs = body.outputs.map((id) => values[id]);
  for (const value of body.inputs) value.isInput = true;
  for (const value of body.outputs) {
    if (value.body === body) value.isOutput = true;
    else if (body.holder) (value.returnedBy ??= []).push(body.holder);
  }
}

// A tensor belongs to the first node that reads it, or else to the one that holds it.
const tensors = records(data.tensors, ["dtype", "shape", "file"], (tensor) => {
  const holder = nodes[tensor.holder];
  const value = holder?.operator.constant ? holder.outputs[0] : values[tensor.value];
  if (value?.id) (value.tensors ??= []).push(tensor);
  else if (holder) (holder.tensors ??= []).push(tensor);
  const node = value?.id ? value.readers[0] : holder;
  tensor.target = node ?? holder ?? (value?.id ? value : null);
  tensor.operator = node?.operator.name ?? "";
  tensor.scope = node?.scope.id ? node.scope : scopes[tensor.scope];
});

const isConstant = (value) => Boolean(value.tensors || value.producer?.operator.constant);
const isDefined = (value) => Boolean(value.producer || value.isInput || value.tensors);
const nodesOf = (body) => nodes.slice(body.start, body.start + body.count);
const doorsOf = (node) => [...(node.bodies ?? []), bodies[node.operator.callee]].filter(Boolean);
const titleOf = (body) => body.role || body.name || body.step;
const ownName = (item) => item.name.slice(item.name.lastIndexOf("/") + 1);

// Returns a map from the scopes at a depth to their items, and the items that lie above that depth.
function byScope(items, depth) {
  const inner = new Map();
  const loose = [];
  for (const item of items) {
    const scope = item.scope.trail[depth];
    if (!scope) loose.push(item);
    else (inner.get(scope) ?? inner.set(scope, []).get(scope)).push(item);
  }
  return [inner, loose];
}

// The path that diagnostics give a node or a body.
function pathOf(item) {
  if (item.kind === "node") return `${pathOf(item.body)}.node[${item.id - item.body.start}]`;
  return item.holder ? `${pathOf(item.holder)}.${item.step}` : item.step;
}

// The values that a node reads, and those that its subgraphs take from outside it.
const readsOf = memoised((node) => {
  const inside = (body) => [...nodesOf(body).flatMap(readsOf), ...body.outputs].filter((v) => v.body !== body);
  return [...new Set([...node.inputs, ...(node.bodies ?? []).flatMap(inside)])].filter((value) => value.id);
});

// A value's readers in its own graph: a node stands for those in its subgraphs.
const consumersOf = memoised((value) => {
  const outermost = (node) => (node.body === value.body || !node.body.holder ? node : outermost(node.body.holder));
  return [...new Set([...value.readers, ...(value.returnedBy ?? [])].map(outermost))];
});

// Some nodes and those of their subgraphs, at any depth.
function withInner(members) {
  const all = new Set(members);
  for (const node of all) for (const body of node.bodies ?? []) nodesOf(body).forEach((inner) => all.add(inner));
  return [...all];
}

// The bytes of the tensors that some nodes hold or read, each counted once.
function weightBytes(members) {
  const held = new Set();
  for (const node of members) {
    if (node.tensors) held.add(node);
    for (const value of node.inputs) if (value.tensors) held.add(value);
  }
  return sum([...held], (owner) => sum(owner.tensors, (tensor) => tensor.bytes));
}

// A Constant node that is read counts as a weight.
const isWorking = (node) => !node.operator.constant || !node.outputs[0]?.readers.length;
const attributesOf = ({ attributes }) => range(0, attributes.length / 2).map((i) => attributes.slice(2 * i, 2 * i + 2).map(text));
const macsOf = (node) => data.cost.macs[node.id] ?? 0;
const partialNodes = new Set(data.cost.partial.map((id) => nodes[id]));

// The arithmetic of some nodes in words, or "" if they have none. A partial count says so.
function macsText(members) {
  const macs = sum(members, macsOf);
  if (!members.some((node) => partialNodes.has(node))) return macs ? humanMacs(macs) : "";
  return macs ? `at least ${humanMacs(macs)}` : "MACs not counted";
}

const noteIn = (list, node) => text(data.lists[list][node.id]);
