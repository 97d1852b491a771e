"use strict";
// Text from the model enters the page only through `textContent`.

const tensors = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const totalBytes = (items) => items.reduce((sum, item) => sum + item.bytes, 0);
const largestFirst = (a, b) => b.bytes - a.bytes;
const counted = (count) => count.toLocaleString("en-US");

function element(name, text = "", className = "") {
  return Object.assign(document.createElement(name), { textContent: text, className });
}

function humanBytes(count) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"];
  let power = 0;
  for (; count >= 999.5 && power < units.length - 1; power++) count /= 1000;
  return `${power ? count.toPrecision(3) : count} ${units[power]}`;
}

// The table of tensors.

function setUpTable() {
  const PAGE_ROWS = 25;
  const headers = [...document.querySelectorAll("#tensors th")];
  const keys = headers.map((header) => header.dataset.key);
  const formats = { elements: counted, bytes: humanBytes };
  const collator = new Intl.Collator("en", { numeric: true });
  const worded = keys.filter((key) => !(key in formats));
  const sorted = tensors.map((tensor) => ({ ...tensor, place: tensor.scope.join("/") }));
  const texts = new Map(sorted.map((t) => [t, worded.map((key) => t[key]).join("\n").toLowerCase()]));
  let limit = PAGE_ROWS;

  // A long name wraps after its slashes.
  function cell(text) {
    const made = element("td");
    for (const part of text.split(/(?<=\/)/)) made.append(part, element("wbr"));
    return made;
  }

  function row(tensor) {
    const line = element("tr");
    line.append(...keys.map((key) => cell((formats[key] ?? String)(tensor[key]))));
    return line;
  }

  function show() {
    const words = byId("search").value.toLowerCase().split(/\s+/);
    const found = sorted.filter((t) => words.every((word) => texts.get(t).includes(word)));
    const rows = document.createDocumentFragment();
    for (const tensor of found.slice(0, limit)) rows.append(row(tensor));
    document.querySelector("#tensors tbody").replaceChildren(rows);
    byId("more").hidden = found.length <= limit;
    byId("matches").textContent =
      `${counted(found.length)} of ${counted(tensors.length)}, ${humanBytes(totalBytes(found))}`;
  }

  function sortBy(header) {
    const key = header.dataset.key;
    const numeric = key in formats;
    const before = header.getAttribute("aria-sort");
    const descending = before ? before === "ascending" : numeric;
    const compare = numeric ? (a, b) => a - b : collator.compare;
    sorted.sort((a, b) => compare(a[key], b[key]) * (descending ? -1 : 1));
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    show();
  }

  for (const header of headers) header.onclick = () => sortBy(header);
  byId("search").oninput = () => {
    limit = PAGE_ROWS;
    show();
  };
  byId("more").onclick = () => {
    limit *= 4;
    show();
  };
  sortBy(headers.at(-1));
}

// The treemap. An item is a tensor, or a group with `children`; `largest` is its largest tensor.

const leaf = (tensor) => ({ ...tensor, name: tensor.name.split("/").at(-1), largest: tensor });

function scopeTree(name, members, depth) {
  const groups = new Map();
  const children = [];
  for (const tensor of members) {
    const part = tensor.scope[depth];
    if (part === undefined) children.push(leaf(tensor));
    else if (groups.has(part)) groups.get(part).push(tensor);
    else groups.set(part, [tensor]);
  }
  for (const [part, inner] of groups) children.push(scopeTree(part, inner, depth + 1));
  if (depth && children.length === 1) {
    const only = children[0];
    return { ...only, name: only.children || groups.size ? `${name}/${only.name}` : name };
  }
  return { name, bytes: totalBytes(members), children: children.sort(largestFirst), largest: members[0] };
}

// Yields a rectangle for each item, as square as rows along the shorter side allow.
function* squarified(items, { x, y, width, height }) {
  const scale = (width * height) / totalBytes(items);
  for (let start = 0; start < items.length && width >= 1 && height >= 1; ) {
    const side = Math.min(width, height);
    const worst = (area, last) => {
      const squared = (area / side) ** 2;
      return Math.max((items[start].bytes * scale) / squared, squared / (last.bytes * scale));
    };
    let end = start + 1;
    let area = items[start].bytes * scale;
    for (; end < items.length; end++) {
      const more = area + items[end].bytes * scale;
      if (worst(more, items[end]) > worst(area, items[end - 1])) break;
      area = more;
    }
    const thickness = area / side;
    const column = width >= height;
    let along = 0;
    for (const item of items.slice(start, end)) {
      const length = (item.bytes * scale) / thickness;
      yield column
        ? [item, { x, y: y + along, width: thickness, height: length }]
        : [item, { x: x + along, y, width: length, height: thickness }];
      along += length;
    }
    if (column) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
    start = end;
  }
}

// Gives a colour to each of the operators that read the most bytes, and lists them.
function setUpLegend() {
  const COLOURS = ["#8fb8f5", "#f5be7c", "#8fd6ae", "#c3aef2", "#f2a0ae", "#84d5e0"];
  const OTHER = "#c5cbd6";
  const sizes = new Map();
  for (const t of tensors) sizes.set(t.operator, (sizes.get(t.operator) ?? 0) + t.bytes);
  const least = totalBytes(tensors) / 1000;
  const main = [...sizes].filter(([name, bytes]) => name && bytes >= least);
  main.sort((a, b) => b[1] - a[1]).splice(COLOURS.length);
  const colours = new Map(main.map(([name], i) => [name, COLOURS[i]]));
  for (const [name, colour] of main.length < sizes.size ? [...colours, ["other", OTHER]] : colours) {
    const entry = element("li", name);
    entry.style.setProperty("--fill", colour);
    byId("legend").append(entry);
  }
  return (tensor) => colours.get(tensor.operator) ?? OTHER;
}

function setUpMap() {
  const HEADING = 18;
  const MARGIN = 3;
  const GUIDE = "Each box is a tensor or a name scope, coloured by the operator that reads it. Click to zoom in.";
  const map = byId("map");
  const colourOf = setUpLegend();
  const root = scopeTree("Whole model", tensors.filter((t) => t.bytes).sort(largestFirst), 0);
  let trail = [root];

  function description(item, path) {
    const share = `${humanBytes(item.bytes)}, ${((100 * item.bytes) / root.bytes).toFixed(1)}%`;
    if (item.children) return `${path.slice(1).map((step) => step.name).join("/")}: ${share}`;
    return `${item.largest.name}: ${item.dtype}${item.shape}, ${share}`;
  }

  function reveal(tensor) {
    byId("search").value = tensor.name;
    byId("search").oninput();
    byId("tensors").scrollIntoView();
  }

  function place(item, path, { x, y, width, height }) {
    const framed = item.children && width >= 90 && height >= 70;
    const box = element(framed ? "button" : "div", "", framed ? "group" : "tile");
    box.style.cssText = `left:${x}px;top:${y}px;width:${width}px;height:${height}px`;
    box.style.setProperty("--fill", colourOf(item.largest));
    box.onpointerenter = () => (byId("pointed").textContent = description(item, path));
    box.onclick = () => (item.children ? draw(path) : reveal(item.largest));
    if (width >= 40 && height >= 22) box.append(element("span", item.name));
    if (width >= 56 && height >= 38 && !framed) box.append(element("span", humanBytes(item.bytes)));
    map.append(box);
    if (!framed) return;
    const inside = { width: width - 2 * MARGIN, height: height - HEADING - MARGIN };
    fill(item, path, { x: x + MARGIN, y: y + HEADING, ...inside });
  }

  function fill(group, path, area) {
    for (const [item, rectangle] of squarified(group.children, area)) {
      if (rectangle.width >= 3 && rectangle.height >= 3) place(item, [...path, item], rectangle);
    }
  }

  function draw(path) {
    trail = path;
    const steps = path.map((step, i) =>
      Object.assign(element("button", step.name), { onclick: () => draw(path.slice(0, i + 1)) }),
    );
    byId("trail").replaceChildren(...steps);
    byId("pointed").textContent = GUIDE;
    map.replaceChildren();
    fill(path.at(-1), path, { x: 0, y: 0, width: map.clientWidth, height: map.clientHeight });
  }

  map.onpointerleave = () => (byId("pointed").textContent = GUIDE);
  new ResizeObserver(() => draw(trail)).observe(map);
}

if (byId("tensors")) setUpTable();
if (byId("map")) setUpMap();
