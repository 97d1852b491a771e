// The box that finds any node or value.

const graphEntries = memoised(() => {
  const halves = memoised((type) => type.match(/^(\w*)(\[.*\])?$/)?.slice(1) ?? []);
  function entry(item, node, type = "") {
    const [dtype = "", shape = ""] = halves(type);
    return { item, name: item.name, operator: node?.operator.name ?? "", scope: node?.scope ?? scopes[0], dtype, shape, file: "" };
  }
  return [...nodes.map((node) => entry(node, node, node.outputs[0]?.type)), ...values.slice(1).map((v) => entry(v, null, v.type))];
});

// A whole name comes first, then the nodes of an operator that is named, other nodes, and values.
function found(query) {
  const whole = query.trim();
  const [, step, position] = whole.match(/^(.*)\.node\[(\d+)\]$/) ?? [];
  const body = step && bodies.find((other) => pathOf(other) === step);
  if (body && position < body.count) return [nodes[body.start + Number(position)]];
  const items = matching(graphEntries(), query).map((entry) => entry.item);
  const words = new Set(whole.toLowerCase().split(/\s+/));
  const rank = (item) => (item.name === whole ? 0 : item.operator && words.has(shortOperator(item.operator.name)) ? 1 : 2);
  return [0, 1, 2].flatMap((wanted) => items.filter((item) => rank(item) === wanted));
}

function setUpFinder() {
  const [box, results] = [byId("find"), byId("found")];

  function show() {
    results.hidden = !box.value.trim();
    if (results.hidden) return results.replaceChildren();
    const items = found(box.value);
    const nodeCount = items.filter((item) => item.kind === "node").length;
    const tally = items.length ? `${plural(nodeCount, "node")}, ${plural(items.length - nodeCount, "value")}` : "Nothing matches";
    const status = Object.assign(element("p", "faint", tally), { role: "status" });
    results.replaceChildren(status, listOf(items, (item) => (item.kind === "node" ? nodeRow : valueRow)(item), 30));
    results.scrollTop = 0;
  }

  const close = () => (results.hidden = true);
  const dismiss = () => {
    box.focus();
    close();
  };
  box.oninput = box.onfocus = box.onclick = show;
  results.onclick = ({ target }) => target.closest("a") && close();
  document.addEventListener("pointerdown", ({ target }) => box.parentNode.contains(target) || close());
  document.addEventListener("focusin", ({ target }) => box.parentNode.contains(target) || close());
  addEventListener("popstate", close);
  box.parentNode.onkeydown = (event) => {
    const stops = [box, ...results.querySelectorAll("a, button:not([hidden])")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && results.hidden) show();
    else if (step) stops[stops.indexOf(event.target) + step]?.focus();
    else if (event.key === "Escape") dismiss();
    else if (event.key === "Enter" && event.target === box) stops[1]?.click();
    else return;
    event.preventDefault();
  };
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
    event.preventDefault();
    box.focus();
    box.select();
  });
}
