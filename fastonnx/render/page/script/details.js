// The panel beside the drawing: all that is known of a node, a value or a group of nodes.

const findingsAt = (() => {
  const found = new Map();
  for (const item of document.querySelectorAll("#findings [data-place]")) {
    const { place, severity } = item.dataset;
    found.set(place, [...(found.get(place) ?? []), { severity, message: item.querySelector("p").textContent }]);
  }
  return (href) => found.get(href) ?? [];
})();

const mono = (name) => element("span", "name", ...breakable(name));
const faint = (words) => words && element("span", "faint", words);
const typeText = ({ brief, briefContents }) => (briefContents ? `${brief} = ${briefContents}` : brief || "type unknown");
const SEVERITIES = { error: { word: "Error", sign: "×" }, warning: { word: "Warning", sign: "!" } };

function nodeRow(node, note) {
  const head = element("span", "head", element("b", "", node.operator.name), faint(macsOf(node) && macsText([node])));
  // A name such as `node_linear_7` does not say where the node is.
  const where = !node.name.includes(node.scope.name) && abridged(scopePath(node.scope), 120);
  return link(hrefOf(node), "row", head, mono(node.name || pathOf(node)), faint(note || where));
}

function valueRow(value) {
  if (!value.id) return element("span", "row faint", "omitted");
  const bytes = value.tensors && !value.contents ? `, ${humanBytes(sum(value.tensors, (tensor) => tensor.bytes))}` : "";
  return link(hrefOf(value), "row", mono(value.name), faint(typeText(value) + bytes));
}

const bodyRow = (body) => link(hrefOf(body), "row", element("span", "head", mono(titleOf(body)), faint(plural(body.count, "node"))));

function part(heading, items, make) {
  const count = items.length > 3 && faint(` ${counted(items.length)}`);
  return items.length > 0 && element("div", "part", element("h4", "", heading, count), listOf(items, make));
}

function factList(facts) {
  const pairs = Object.entries(facts).filter(([, fact]) => fact);
  return element("dl", "", ...pairs.flatMap(([label, fact]) => [element("dt", "", label), element("dd", "", fact)]));
}

function opening(item, title, name, notes = []) {
  const found = item ? findingsAt(hrefOf(item)).slice(0, 12) : [];
  return [
    element("h3", "", abridged(title, 200)),
    name && element("p", "name clip", ...breakable(name, 2000)),
    ...found.map(({ severity, message }) => element("p", `notice ${severity}`, element("b", "", `${SEVERITIES[severity].word}: `), message)),
    ...notes.map((note) => element("p", "notice", note)),
  ];
}

function costFacts(outer, written) {
  const members = withInner(outer);
  const [bytes, macs] = [weightBytes(members), sum(members, macsOf)];
  const uncounted = members.filter((node) => partialNodes.has(node)).length;
  const leftOut = plural(uncounted, "node");
  // A share of a total that leaves nodes out would mislead.
  const share = !partialNodes.size && macs < data.cost.total ? `, ${percent(macs, data.cost.total)}` : "";
  return {
    Weights: bytes && humanBytes(bytes),
    Arithmetic: macs ? macsText(members) + share : uncounted && "not counted",
    "Left out": members.length > 1 && uncounted && (byId("uncounted") ? link("#uncounted", "", leftOut) : leftOut),
    Writes: written && humanBytes(written),
    "Counted at": (macs || written) && faint(data.cost.sizes),
  };
}

function nodeDetails(node) {
  const attributeRow = ([name, setting]) => element("span", "row head", mono(name), element("span", "name", setting));
  const direct = new Set(node.inputs);
  const notes = Object.entries({ gaps: "Shapes are lost here", uncounted: "The cost is incomplete" })
    .map(([list, words]) => noteIn(list, node) && `${words}: ${noteIn(list, node)}.`);
  if (node.id in data.lists.unsupported) notes.push("The profile does not take this operator.");
  return [
    ...opening(node, node.operator.name, node.name, notes.filter(Boolean)),
    factList({ Path: abridged(pathOf(node), 300), ...costFacts([node], data.cost.output_bytes[node.id]) }),
    part("Inside", doorsOf(node), bodyRow),
    part("Attributes", attributesOf(node), attributeRow),
    part("Inputs", node.inputs, valueRow),
    part("Captured", readsOf(node).filter((value) => !direct.has(value)), valueRow),
    part("Outputs", node.outputs, valueRow),
  ];
}

function valueDetails(value) {
  const stored = value.tensors ?? [];
  const roles = [value.isInput && "Input", value.isOutput && "Output", isConstant(value) && "Constant"].filter(Boolean);
  return [
    ...opening(value, roles.join(", ") || "Value", value.name, isDefined(value) ? [] : ["Nothing defines this value."]),
    factList({
      Type: value.type || "unknown",
      Holds: value.contents,
      "unk__": `${value.type}${value.contents}`.includes("unk__") && faint("a size that has no name in the model's inputs"),
      Size: stored.length && humanBytes(sum(stored, (tensor) => tensor.bytes)),
      File: stored[0]?.file && abridged(stored[0].file, 300),
    }),
    part("Made by", [value.producer].filter(Boolean), nodeRow),
    part("Read by", value.readers, nodeRow),
  ];
}

// The scopes one level below `outer` among some nodes, and the nodes that are in none of them.
function divided(members, outer) {
  const [inner, loose] = byScope(members, outer.trail.length);
  // A scope that holds everything divides nothing.
  return inner.size === 1 && !loose.length ? divided(members, [...inner.keys()][0]) : [[...inner], loose];
}

function scopeRow([scope, members]) {
  const all = withInner(members);
  const bytes = weightBytes(all);
  const facts = [plural(members.length, "node"), bytes >= 1000 && humanBytes(bytes), macsText(all)];
  return link(hrefOf(scope), "row", mono(scope.name), faint(facts.filter(Boolean).join(", ")));
}

function groupDetails({ title, name, members, scope = scopes[0], body }) {
  const working = members.filter(isWorking);
  const constants = members.length - working.length;
  const count = counted(working.length) + (constants ? `, and ${plural(constants, "constant")}` : "");
  const [inner, loose] = divided(working, scope);
  const callers = body?.function ? nodes.filter((node) => node.operator.callee === body.id) : [body?.holder].filter(Boolean);
  const others = body?.id === 0 ? bodies.filter((other) => other.id && !other.holder) : [];
  return [
    ...opening(null, title, name),
    factList({ Path: body?.id && abridged(pathOf(body), 300), Nodes: count, ...costFacts(members) }),
    part(body?.function ? "Called by" : "Held by", callers, nodeRow),
    part("Scopes", inner, scopeRow),
    part("Inputs", body?.inputs.filter((value) => !value.tensors) ?? [], valueRow),
    part("Outputs", body?.outputs ?? [], valueRow),
    part(inner.length ? "Other nodes" : "Nodes", loose, nodeRow),
    part("Functions and other graphs", others, bodyRow),
  ];
}
