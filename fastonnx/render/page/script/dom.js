// Elements, numbers and lists. Text from the model enters the page only as text nodes.

const byId = (id) => document.getElementById(id);
const sum = (items, size) => items.reduce((total, item) => total + size(item), 0);
const range = (start, end) => Array.from({ length: end - start }, (_, i) => start + i);
const clamped = (number, least, most) => Math.max(least, Math.min(number, most));
const counted = new Intl.NumberFormat("en-US").format;
const plural = (count, noun) => `${counted(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (part, whole) => (part * 1000 < whole ? "under 0.1%" : `${((100 * part) / (whole || 1)).toFixed(1)}%`);

function scaled(count, units) {
  let power = 0;
  for (; count >= 999.5 && power < units.length - 1; power++) count /= 1000;
  return `${power ? count.toPrecision(3) : count}${units[power]}`;
}

const humanBytes = (count) => scaled(count, [" B", " kB", " MB", " GB", " TB", " PB", " EB"]);
const humanMacs = (count) => `${scaled(count, ["", "k", "M", "G", "T", "P", "E"])} MACs`;

// Cuts the middle out, as names differ most at their ends.
function abridged(text, length) {
  const head = Math.floor(length / 3);
  return text.length <= length ? text : `${text.slice(0, head)}…${text.slice(head + 1 - length)}`;
}

// Keeps the result for each argument.
function memoised(compute) {
  const known = new Map();
  return (key) => (known.has(key) ? known : known.set(key, compute(key))).get(key);
}

function commonest(items) {
  const counts = new Map();
  for (const item of items) counts.set(item, (counts.get(item) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1])[0]?.[0];
}

function element(name, className = "", ...children) {
  const made = document.createElement(name);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

const link = (href, className, ...children) => Object.assign(element("a", className, ...children), { href });
const button = (text, onclick, className = "") => Object.assign(element("button", className, text), { onclick });

// Returns a name in pieces, so that it wraps after its slashes and dots.
function breakable(text, length = 300) {
  const parts = abridged(text, length).split(/(?<=[/.])(?!\d)/);
  return parts.flatMap((part, i) => (i ? [element("wbr"), part] : [part]));
}

// Gives the keyboard to any element, so that it is not lost with a control that goes away.
function focusOn(item, options) {
  if (!item.matches("a, button, [tabindex]")) item.tabIndex = -1;
  item.focus(options);
}

const focusRow = (row) => focusOn(row.querySelector("a") ?? row);

// Puts the `first` items into `list`, and returns a button that adds more of them.
function growing(list, items, make, first) {
  const STEP = 100;
  let shown = 0;
  function add(count) {
    const added = items.slice(shown, shown + count).map((item) => make(item));
    list.append(...added);
    shown += added.length;
    more.textContent = `Show more (${counted(items.length - shown)} left)`;
    more.hidden = shown === items.length;
    return added[0];
  }
  const more = button("", () => focusRow(add(STEP)), "more");
  add(first);
  return more;
}

function listOf(items, make, first = 12) {
  const list = element("ul", "rows");
  return element("div", "", list, growing(list, items, (item) => element("li", "", make(item)), first));
}

// Makes the links in `area` one stop for Tab. The arrow keys go to the nearest in their direction.
function steerable(area) {
  const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  const links = () => [...area.querySelectorAll("a[tabindex]")];
  // A frame is reached by its heading.
  const bounds = (item) => (item.matches(".group") ? item.firstChild : item).getBoundingClientRect();

  function distance(from, to, [dx, dy]) {
    const gapX = Math.max(to.left - from.right, from.left - to.right, 0);
    const gapY = Math.max(to.top - from.bottom, from.top - to.bottom, 0);
    const aheadX = dx > 0 ? to.left - from.right : from.left - to.right;
    const aheadY = dy > 0 ? to.top - from.bottom : from.top - to.bottom;
    const ahead = dx ? aheadX : aheadY;
    const aside = Math.abs(dx ? to.top - from.top : to.left + to.right - from.left - from.right);
    return ahead < -2 ? Infinity : ahead + 3 * (dx ? gapY : gapX) + aside / 100;
  }

  function stopAt(chosen) {
    for (const item of links()) item.tabIndex = item === chosen ? 0 : -1;
  }

  area.addEventListener("focusin", ({ target }) => target.matches("a") && stopAt(target));
  area.addEventListener("keydown", (event) => {
    const direction = DIRECTIONS[event.key];
    if (!direction || event.altKey || event.metaKey || !event.target.matches("a")) return;
    event.preventDefault();
    const from = bounds(event.target);
    const ways = links().filter((item) => item !== event.target).map((item) => [distance(from, bounds(item), direction), item]);
    const [far, nearest] = ways.reduce((a, b) => (b[0] < a[0] ? b : a), [Infinity]);
    if (far < Infinity) nearest.focus();
  });

  // Replaces what the area holds. If the keyboard was in it, it stays there.
  return (replace, preferred = "a[tabindex]") => {
    const wasInside = area.contains(document.activeElement);
    replace();
    const first = area.querySelector(preferred) ?? links()[0];
    stopAt(first);
    if (wasInside) first?.focus({ preventScroll: true });
  };
}
