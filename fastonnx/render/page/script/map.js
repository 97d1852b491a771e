// The map of where the bytes or the arithmetic are.

const MEASURES = {
  bytes: {
    format: humanBytes,
    guide: "Each box is a tensor or a scope, coloured by the operator that reads it. A scope zooms in, and a tensor leads to its node.",
    leaves: () => tensors.map((tensor) => ({ source: tensor, size: tensor.bytes, uncounted: 0, operator: tensor.operator })),
    describe: (tensor) => `${abridged(tensor.name, 200)}: ${tensor.dtype}${tensor.shape}`,
    // The table shows the tensor too, if its name is fit for an address.
    href: ({ name, target }) =>
      `#${new URLSearchParams({ q: name.length > 1000 ? "" : exactQuery(name), ...(target && { [target.kind]: target.id }) })}`,
  },
  macs: {
    format: humanMacs,
    guide: "Each box is a node or a scope, coloured by its operator. A scope zooms in, and a node opens in the graph.",
    leaves: () => nodes.map((node) => ({ source: node, size: macsOf(node), uncounted: Number(partialNodes.has(node)), operator: node.operator.name })),
    describe: (node) => `${abridged(node.name || pathOf(node), 200)}: ${node.operator.name}`,
    href: hrefOf,
  },
};

// Gives a colour to each of the operators that count most.
function coloursOf(leaves) {
  const COLOURS = 6;
  const sizes = sizesByOperator(leaves);
  const least = totalSize(leaves) / 1000;
  const main = sizes.filter(([name, size]) => name && size >= least).slice(0, COLOURS);
  const colours = new Map(main.map(([name], i) => [name, `fill-${i}`]));
  return { colours, legend: main.length < sizes.length ? [...colours, ["other", ""]] : [...colours] };
}

const mapOf = memoised((by) => {
  const leaves = MEASURES[by].leaves().filter((leaf) => leaf.size > 0 || leaf.uncounted);
  for (const leaf of leaves) Object.assign(leaf, { name: ownName(leaf.source) || leaf.operator, scope: leaf.source.scope });
  const root = scopeTree("Whole model", leaves);
  const warning = root.uncounted ? `The areas leave out ${plural(root.uncounted, "node")} that cannot be counted, so a box with stripes or ≥ may be much larger. ` : "";
  return { ...MEASURES[by], ...coloursOf(leaves.filter((leaf) => leaf.size)), root, guide: warning + MEASURES[by].guide };
});

function setUpMap() {
  const [HEADING, MARGIN, LEAST_SIDE, LEAST_MEAN_AREA] = [19, 3, 4, 400];
  const [map, caption] = [byId("map"), byId("pointed")];
  const switches = [...document.querySelectorAll("#measures button")];
  const refill = steerable(map);
  let measure, trail;

  // A step is an item and its number in its group.
  const zoomOf = (steps) => steps.slice(1).map((step) => step.number).join(".");

  const amountOf = (item, bound = "at least ") => (item.uncounted ? bound : "") + measure.format(item.size);

  function description(steps) {
    const { item } = steps.at(-1);
    // A share of a total that leaves nodes out would mislead.
    const remark = item.uncounted ? `${plural(item.uncounted, "node")} not counted` : !measure.root.uncounted && percent(item.size, measure.root.size);
    const share = [amountOf(item), remark].filter(Boolean).join(", ");
    if (!item.children) return `${measure.describe(item.source)}, ${share}`;
    return `${abridged(steps.slice(1).map((step) => step.item.name).join("/"), 200)}: ${share}`;
  }

  const tilesIn = (group, area) => [...squarified(group.children, area)].filter(([, r]) => Math.min(r.width, r.height) >= LEAST_SIDE);

  function* boxes(steps, area) {
    const { item } = steps.at(-1);
    const { x, y, width, height } = area;
    const inside = { x: x + MARGIN, y: y + HEADING, width: width - 2 * MARGIN, height: height - HEADING - MARGIN };
    const fitsHeading = width >= Math.min(170, 70 + 7 * item.name.length);
    const tiles = item.children && fitsHeading && height >= 70 ? tilesIn(item, inside) : [];
    const framed = tiles.length > 0 && tiles.length * LEAST_MEAN_AREA <= width * height;
    const href = item.children ? `#zoom=${zoomOf(steps)}` : measure.href(item.source);
    const box = positioned(link(href, framed ? "group" : `tile ${measure.colours.get(item.operator) ?? ""}`), area);
    box.classList.toggle("partial", item.uncounted > 0);
    // A narrow tile shows only the start of a name, as two short ends would say nothing.
    const letters = framed || width < 90 ? 80 : Math.floor((width - 10) / 7.2);
    const [name, size] = [abridged(item.name, letters), amountOf(item, "≥ ")].map((words) => element("span", "", words));
    if (framed) box.append(element("div", "", name, size));
    else if (width >= 40 && height >= 22) box.append(name, ...(width >= 12 + 7 * size.textContent.length && height >= 38 ? [size] : []));
    box.tabIndex = -1;
    box.ariaLabel = description(steps);
    box.onpointerenter = box.onfocus = () => (caption.textContent = box.ariaLabel);
    yield box;
    if (framed) yield* contents(steps, tiles);
  }

  function* contents(steps, tiles) {
    const { children } = steps.at(-1).item;
    for (const [number, area] of tiles) yield* boxes([...steps, { item: children[number], number }], area);
  }

  function draw() {
    const tiles = tilesIn(trail.at(-1).item, { x: 0, y: 0, width: map.clientWidth, height: map.clientHeight });
    caption.textContent = measure.guide;
    refill(() => map.replaceChildren(...contents(trail, tiles)));
  }

  follow(["by", "zoom"], ({ by, zoom = "" }) => {
    const chosen = switches.find((option) => option.value === by) ?? switches[0];
    for (const option of switches) option.ariaPressed = option === chosen;
    measure = mapOf(chosen.value);
    trail = [{ item: measure.root }];
    for (const number of zoom.match(/\d+/g) ?? []) {
      const item = trail.at(-1).item.children[number];
      if (item?.children) trail.push({ item, number });
    }
    const steps = trail.map(({ item }, i) => button(abridged(item.name, 60), () => change({ zoom: zoomOf(trail.slice(0, i + 1)) })));
    const hadFocus = byId("trail").contains(document.activeElement);
    byId("trail").replaceChildren(...steps, element("span", "faint", amountOf(trail.at(-1).item)));
    if (hadFocus) steps.at(-1).focus({ preventScroll: true });
    byId("legend").replaceChildren(...measure.legend.map(([name, colour]) => element("li", colour, abridged(name, 40))));
    draw();
  });

  for (const option of switches) option.onclick = () => change({ zoom: "", by: option.value });
  map.onpointerleave = () => (caption.textContent = measure.guide);
  map.onkeydown = ({ key }) => {
    if (key === "Escape") change({ zoom: zoomOf(trail.slice(0, -1)) });
  };
  let drawnWidth = map.clientWidth;
  new ResizeObserver(() => drawnWidth !== (drawnWidth = map.clientWidth) && draw()).observe(map);
}
