// Starts the parts that this model's page has.

for (const table of document.querySelectorAll("table[data-rest]")) {
  const row = (cells) => element("tr", "", ...cells.map((words) => element("td", "", element("div", "clip", words))));
  table.after(growing(table.tBodies[0], JSON.parse(table.dataset.rest), row, 0));
}
for (const toggle of document.querySelectorAll(".folding > details")) {
  const rows = toggle.parentNode.querySelectorAll("tbody tr, li");
  toggle.firstChild.onclick = (event) => {
    event.preventDefault();
    const firstHidden = [...rows].find((row) => !row.getClientRects().length);
    toggle.open = true;
    focusRow(firstHidden);
  };
}
for (const [id, listed] of Object.entries(data.lists)) {
  byId(id)?.append(listOf(Object.keys(listed).map((number) => nodes[number]), (node) => nodeRow(node, noteIn(id, node)), 6));
}
setUpGraph();
if (byId("map")) setUpMap();
if (byId("tensors")) setUpTensors();
setUpPlaces();
