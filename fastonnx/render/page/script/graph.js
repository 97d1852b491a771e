// The graph to walk: shows the place that the address names.

const DEFAULT_STEPS = "3";

const nodesWithin = (scope) => nodes.filter((node) => node.scope.trail[scope.trail.length - 1] === scope);
const graphsAround = (body) => (body.holder ? [...graphsAround(body.holder.body), body.holder, body] : body.id ? [body] : []);

function bodyGroup(body) {
  const title = body.function ? "Function" : body.holder ? "Subgraph" : body.id ? "Graph" : "Main graph";
  return { title, name: body.name, body, members: nodesOf(body), trail: graphsAround(body) };
}

// Returns {centre} for a node or a value, and a group of nodes for any other place.
function placeOf(settings) {
  const at = (items, key) => (/^\d+$/.test(settings[key]) ? items[Number(settings[key])] : null);
  const value = at(values, "value");
  const centre = at(nodes, "node") ?? (value?.id ? value : null) ?? (settings.find ? found(settings.find)[0] : null);
  if (centre) return { centre, trail: [...graphsAround(centre.body), ...((centre.producer ?? centre).scope?.trail ?? [])] };
  const scope = at(scopes, "scope");
  if (scope?.id) return { title: "Scope", name: scopePath(scope), scope, members: nodesWithin(scope), trail: scope.trail };
  const [first, last] = (settings.run ?? "").split("-").map((id) => (/^\d+$/.test(id) ? nodes[Number(id)] : null));
  if (first && last) return { title: "Run of nodes", members: nodes.slice(first.id, last.id + 1), trail: [] };
  const body = at(bodies, "body");
  const isLost = !body && GRAPH_KEYS.some((key) => key !== "overview" && key in settings);
  return { ...bodyGroup(body ?? bodies[0]), isOverview: !body, isLost };
}

function groupDrawing({ members, body, isOverview }) {
  if (isOverview && data.overview) return [data.overview, "Click a box to open it, or search for a node."];
  const working = members.filter(isWorking);
  const shown = working.length > MOST.inGroup ? firstNodes(working) : working;
  const isWhole = shown.length === working.length;
  const ports = body && isWhole ? [...body.inputs.filter((value) => !value.tensors), ...body.outputs] : [];
  const drawing = drawingOf(shown, null, ports.filter((value) => value.id).slice(0, 2 * MOST.values));
  return [drawing, isWhole ? "" : `The first ${shown.length} of ${plural(working.length, "node")}. Click one to go on from it.`];
}

function crumb(item) {
  const title = item.kind === "body" ? titleOf(item) : item.kind === "node" ? item.operator.name : item.name;
  return link(hrefOf(item), "", abridged(title, 40));
}

function setUpGraph() {
  const GUIDE = "Click a box or an arrow to move there.";
  const paint = setUpCanvas();
  const [panel, stepper] = [byId("details"), byId("steps")];
  stepper.onchange = () => change({ steps: stepper.value === DEFAULT_STEPS ? "" : stepper.value });

  follow([...GRAPH_KEYS, "steps"], (settings) => {
    const place = placeOf(settings);
    const { centre } = place;
    stepper.value = settings.steps;
    stepper.value ||= DEFAULT_STEPS;
    stepper.parentNode.hidden = !centre;
    const [drawing, caption] = centre ? [drawingOf(neighbours(centre, Number(stepper.value)), centre)] : groupDrawing(place);
    const details = centre ? (centre.kind === "node" ? nodeDetails : valueDetails)(centre) : groupDetails(place);
    byId("crumbs").replaceChildren(link("#overview=1", "", "Overview"), ...place.trail.slice(-8).map(crumb));
    byId("caption").textContent = place.isLost ? "This model has no such place, so here is its overview." : caption || GUIDE;
    panel.replaceChildren(...details.filter(Boolean));
    panel.scrollTop = 0;
    paint(drawing);
  });
  setUpFinder();
}
