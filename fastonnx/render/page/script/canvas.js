// Paints a drawing, whether drawing.js or Graphviz has laid it out, and lets people move about in it.

function svgElement(name, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, setting] of Object.entries(attributes)) made.setAttribute(key, setting);
  made.append(...children);
  return made;
}

const classes = (flags) => Object.keys(flags).filter((name) => flags[name]).join(" ");

function positioned(made, { x, y, width, height }) {
  made.style.cssText = `left:${x}px;top:${y}px` + (width ? `;width:${width}px;height:${height}px` : "");
  return made;
}

function paintedBox(box) {
  const main = link(box.href, "", element("b", "", box.title), ...box.lines.map((line) => element("span", "", line)));
  main.title = abridged(box.note, 400);
  if (box.isCentre) main.setAttribute("aria-current", "true");
  const links = [main, ...(box.doors ?? []).map((door) => link(door.href, "door", door.title))];
  for (const made of links) Object.assign(made, { tabIndex: -1, draggable: false });
  const severity = Object.keys(SEVERITIES).find((worst) => findingsAt(box.href).some((finding) => finding.severity === worst));
  const { word, sign } = SEVERITIES[severity] ?? {};
  const mark = severity && Object.assign(element("span", `mark ${severity}`, sign), { role: "img", ariaLabel: word, title: word });
  const flags = { centre: box.isCentre, "goes-up": box.goesUp, "goes-down": box.goesDown, [`has-${severity}`]: severity };
  return positioned(element("div", `box ${box.look} ${classes(flags)}`, ...links, mark), box);
}

function paintedArrow(arrow) {
  const flags = { arrow: true, captured: arrow.captured, plain: arrow.plain, minor: arrow.minor, near: arrow.isNear };
  const paths = ["reach", "line"].map((name) => svgElement("path", { class: name, d: arrow.path }));
  const made = svgElement("g", { class: classes(flags) }, svgElement("title", {}, abridged(arrow.note, 400)), ...paths);
  made.onclick = () => go(arrow.href);
  return made;
}

function paintedSheet({ width, height, boxes, arrows, frames, labels }) {
  const tip = { id: "tip", viewBox: "0 0 8 8", refX: 7.5, refY: 4, markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse", orient: "auto" };
  const marker = svgElement("marker", tip, svgElement("path", { d: "M0,.5L8,4L0,7.5z" }));
  const [lines, tiles] = [arrows.map(paintedArrow), boxes.map(paintedBox)];
  // Pointing at a box picks its arrows out from the others.
  const light = (id) => lines.forEach((line, i) => line.classList.toggle("lit", arrows[i].ends.includes(id)));
  tiles.forEach((tile, i) => Object.assign(tile, { onpointerenter: () => light(boxes[i].id), onpointerleave: () => light(null) }));
  const sheet = element(
    "div",
    "sheet",
    ...frames.map((frame) => positioned(element("div", "frame", frame.title), frame)),
    svgElement("svg", { width, height, "aria-hidden": true }, marker, ...lines),
    ...labels.map((label) => positioned(element("span", "label", label.title), label)),
    ...tiles,
  );
  return positioned(sheet, { x: 0, y: 0, width, height });
}

function draggable(canvas) {
  let last = null;
  let travelled = 0;
  canvas.onpointerdown = (event) => {
    // A finger scrolls by itself, and so does a scroll bar.
    const onBar = event.target === canvas && (event.offsetX >= canvas.clientWidth || event.offsetY >= canvas.clientHeight);
    [last, travelled] = [event.pointerType === "mouse" && !event.button && !onBar ? event : null, 0];
  };
  addEventListener("pointerup", () => (last = null));
  addEventListener("pointermove", (event) => {
    if (!last) return;
    const [dx, dy] = [last.clientX - event.clientX, last.clientY - event.clientY];
    canvas.scrollBy(dx, dy);
    [last, travelled] = [event, travelled + Math.hypot(dx, dy)];
  });
  function ignoreAfterDrag(event) {
    if (!event.detail || travelled <= 6) return;
    event.preventDefault();
    event.stopPropagation();
  }
  canvas.addEventListener("click", ignoreAfterDrag, { capture: true });
}

// Where a drawing begins: its highest input, or else its highest value from outside, or any box.
function entranceOf(boxes) {
  const downwards = [...boxes].sort((a, b) => a.y - b.y);
  return downwards.find((box) => box.look === "input") ?? downwards.find((box) => box.look === "elsewhere" || box.goesUp) ?? downwards[0];
}

// Returns the function that shows a drawing.
function setUpCanvas() {
  const LEAST_READABLE = 0.85;
  const canvas = byId("canvas");
  const refill = steerable(canvas);
  let sheet, size, scale, chosenScale;

  // Scales the sheet, and brings its point (x, y) to the middle.
  function view(next, x, y) {
    scale = clamped(next, 0.2, 2);
    sheet.style.transform = `scale(${scale})`;
    sheet.parentNode.style.cssText = `width:${size.width * scale}px;height:${size.height * scale}px`;
    canvas.scrollTo(x * scale - canvas.clientWidth / 2, y * scale - canvas.clientHeight / 2);
  }

  function zoom(factor) {
    const [outer, inner] = [canvas, sheet].map((part) => part.getBoundingClientRect());
    const middle = [outer.left + canvas.clientWidth / 2 - inner.left, outer.top + canvas.clientHeight / 2 - inner.top];
    view(scale * factor, ...middle.map((length) => length / scale));
    chosenScale = scale;
  }

  byId("zoom-in").onclick = () => zoom(1.25);
  byId("zoom-out").onclick = () => zoom(0.8);
  // A pinch on a touchpad comes as the wheel with Ctrl.
  canvas.onwheel = (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoom(Math.exp(-clamped(event.deltaY, -25, 25) / 100));
  };
  draggable(canvas);

  return (drawing) => {
    [sheet, size] = [paintedSheet(drawing), drawing];
    refill(() => canvas.replaceChildren(element("div", "extent", sheet)), "[aria-current]");
    const centre = drawing.boxes.find((box) => box.isCentre);
    const { x = 0, y = 0, width = 0, height = 0 } = centre ?? entranceOf(drawing.boxes) ?? {};
    const next = chosenScale ?? clamped(canvas.clientWidth / drawing.width, LEAST_READABLE, 1);
    // A drawing with no centre shows its top, if its entrance is in sight from there.
    const showsTop = !centre && (y + height) * next < canvas.clientHeight;
    view(next, x + width / 2, showsTop ? 0 : y + height / 2);
  };
}
