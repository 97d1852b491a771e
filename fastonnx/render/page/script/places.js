// The address holds all that the page shows, so that Back, Forward and links work.

const GRAPH_KEYS = ["node", "value", "scope", "body", "run", "find", "overview"];
const SECTION_OF = { by: "cost", zoom: "cost", q: "tensors", sort: "tensors" };
const views = [];
const VISITED = "visited"; // marks the entries of the history that the page has shown

const state = () => new URLSearchParams(location.hash.slice(1));
const hrefOf = (item) => `#${item.kind}=${item.id}`;

// Calls `show` with the settings of `keys`, at the start and whenever one of them changes.
function follow(keys, show) {
  let shown;
  views.push(() => {
    const now = state();
    const settings = Object.fromEntries(keys.filter((key) => now.has(key)).map((key) => [key, now.get(key)]));
    if (shown !== (shown = JSON.stringify(settings))) show(settings);
  });
}

const showState = () => views.forEach((view) => view());

// Changes some settings and keeps the others.
function change(settings, { replace = false } = {}) {
  const next = state();
  for (const [key, setting] of new URLSearchParams(settings)) {
    for (const old of GRAPH_KEYS.includes(key) ? GRAPH_KEYS : [key]) next.delete(old);
    if (setting) next.set(key, setting);
  }
  if (`${next}` !== `${state()}`) history[replace ? "replaceState" : "pushState"](VISITED, "", `#${next}`);
  showState();
}

// Scrolls to the section that the last of some settings is for, and returns it.
function revealSection(settings) {
  const key = [...new URLSearchParams(settings).keys()].at(-1);
  const section = key && byId(GRAPH_KEYS.includes(key) || key === "steps" ? "graph" : (SECTION_OF[key] ?? key));
  if (!section) return null;
  const { top, bottom } = section.getBoundingClientRect();
  if (top < 0 || bottom > innerHeight) section.scrollIntoView();
  return section;
}

// Shows an address that was typed or pasted. A place in the graph counts before other settings.
function arrive() {
  history.replaceState(VISITED, "");
  const namesPlace = GRAPH_KEYS.some((key) => key !== "overview" && state().has(key));
  revealSection(namesPlace ? "graph" : state());
}

function go(href) {
  const settings = href.slice(1);
  if (settings.includes("=")) change(settings);
  else history.pushState(VISITED, "", location.href); // so that Back returns from the section
  const section = revealSection(settings);
  if (section && !section.contains(document.activeElement)) {
    focusOn(section.querySelector('a[tabindex="0"]') ?? section, { preventScroll: true });
  }
}

function setUpPlaces() {
  document.addEventListener("click", (event) => {
    const href = event.target.closest("a")?.getAttribute("href");
    if (!href || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(href);
  });
  addEventListener("popstate", () => {
    showState();
    // Back and Forward return to where the page was scrolled to.
    if (history.state !== VISITED) arrive();
  });
  showState();
  arrive();
}
