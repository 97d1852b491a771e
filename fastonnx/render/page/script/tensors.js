// The table of tensors.

function setUpTensors() {
  const PAGE_SIZES = [25, 100, 250];
  const box = byId("search");
  const headers = [...document.querySelectorAll("#tensors th")];
  const keys = headers.map((header) => header.dataset.key);
  const formats = { elements: counted, bytes: humanBytes };
  const collator = new Intl.Collator("en", { numeric: true });
  const field = (tensor, key) => (key === "scope" ? scopePath(tensor.scope) : tensor[key]);
  let [matches, start, pageSize, order] = [[], 0, PAGE_SIZES[0], ""];

  // An order is a column's key, after a minus if it descends.
  const sortedBy = memoised((wanted) => {
    const [key, sign] = wanted.startsWith("-") ? [wanted.slice(1), -1] : [wanted, 1];
    const compare = key in formats ? (a, b) => a - b : (a, b) => (a === b ? 0 : collator.compare(a, b));
    return [...tensors].sort((a, b) => sign * compare(field(a, key), field(b, key)));
  });

  function cell(tensor, key) {
    const words = key in formats ? [formats[key](tensor[key])] : breakable(field(tensor, key));
    return element("td", key, ...(key === "name" && tensor.target ? [link(hrefOf(tensor.target), "", ...words)] : words));
  }

  function show() {
    const shown = matches.slice(start, start + pageSize);
    const rows = shown.map((tensor) => element("tr", "", ...keys.map((key) => cell(tensor, key))));
    document.querySelector("#tensors tbody").replaceChildren(...rows);
    const isPaged = pageSize === PAGE_SIZES.at(-1);
    byId("more").hidden = isPaged || matches.length <= pageSize;
    byId("pager").hidden = !isPaged || matches.length <= pageSize;
    byId("rows").textContent = `${counted(start + 1)} to ${counted(start + shown.length)}`;
    byId("earlier").disabled = !start;
    byId("later").disabled = start + pageSize >= matches.length;
  }

  function turn(pages) {
    start += pages * pageSize;
    show();
    if (byId(pages < 0 ? "earlier" : "later").disabled) byId(pages < 0 ? "later" : "earlier").focus({ preventScroll: true });
    byId("tensors").scrollIntoView();
  }

  follow(["q", "sort"], ({ q = "", sort = "" }) => {
    order = keys.includes(sort.replace(/^-/, "")) ? sort : "-bytes";
    for (const header of headers) {
      header.ariaSort = { [header.dataset.key]: "ascending", [`-${header.dataset.key}`]: "descending" }[order] ?? null;
    }
    if (box.value !== q) box.value = q;
    [matches, start] = [matching(sortedBy(order), q), 0];
    const bytes = humanBytes(sum(matches, (tensor) => tensor.bytes));
    byId("matches").textContent = `${counted(matches.length)} of ${counted(tensors.length)}, ${bytes}`;
    show();
  });

  for (const header of headers) {
    const { key } = header.dataset;
    const [first, second] = key in formats ? [`-${key}`, key] : [key, `-${key}`];
    header.onclick = () => change({ sort: order === first ? second : first }, { replace: true });
  }
  box.oninput = () => change({ q: box.value }, { replace: true });
  byId("more").onclick = () => {
    const shownBefore = pageSize;
    pageSize = PAGE_SIZES[PAGE_SIZES.indexOf(pageSize) + 1];
    show();
    focusRow(document.querySelector("#tensors tbody").rows[shownBefore]);
  };
  byId("earlier").onclick = () => turn(-1);
  byId("later").onclick = () => turn(1);
}
