// The tree that the map shows, and the areas of its tiles. An item has a `name`, a `size` and an
// `operator`, and `uncounted` says how many nodes its size leaves out. A group has `children`, and
// the operator that counts most in it.

const totalSize = (items) => sum(items, (item) => item.size);
const largestFirst = (a, b) => b.size - a.size;

// Returns pairs of an operator and its share of some items, the largest first.
function sizesByOperator(items) {
  const sizes = new Map();
  for (const item of items) {
    for (const [operator, size] of item.sizes ?? [[item.operator, item.size]]) sizes.set(operator, (sizes.get(operator) ?? 0) + size);
  }
  return [...sizes].sort((a, b) => b[1] - a[1]);
}

function groupOf(name, children) {
  const [KEPT, BUNDLES] = [100, 30];
  children.sort(largestFirst);
  // Too many to see go into bundles, so that each can be reached by zooming in.
  if (children.length > KEPT + BUNDLES) {
    const total = totalSize(children);
    const large = children.filter((child) => child.size * 4 * KEPT > total).length;
    const rest = children.splice(Math.min(large, KEPT));
    const length = Math.max(Math.ceil(rest.length / BUNDLES), KEPT);
    for (let start = 0; start < rest.length; start += length) {
      const bundle = rest.slice(start, start + length);
      children.push(bundle.length > 1 ? groupOf(`${counted(bundle.length)} more`, bundle) : bundle[0]);
    }
    children.sort(largestFirst);
  }
  const sizes = sizesByOperator(children);
  return { name, children, size: totalSize(children), uncounted: sum(children, (child) => child.uncounted), sizes, operator: sizes[0]?.[0] };
}

// Groups leaves by their `scope`. Those with no size get no tile.
function scopeTree(name, leaves, depth = 0) {
  const [groups, members] = byScope(leaves, depth);
  for (const [scope, inner] of groups) members.push(scopeTree(scope.name, inner, depth + 1));
  const children = members.filter((member) => member.size > 0);
  const uncounted = sum(members, (member) => member.uncounted);
  if (!depth || children.length !== 1) return { ...groupOf(name, children), uncounted };
  const only = children[0];
  return { ...only, uncounted, name: only.children || groups.size ? `${name}/${only.name}` : name };
}

// Yields each item's number and rectangle, as square as rows along the shorter side allow.
function* squarified(items, { x, y, width, height }) {
  const scale = (width * height) / totalSize(items);
  for (let start = 0; start < items.length && width >= 1 && height >= 1; ) {
    const side = Math.min(width, height);
    const worst = (area, last) => {
      const squared = (area / side) ** 2;
      return Math.max((items[start].size * scale) / squared, squared / (last.size * scale));
    };
    let end = start + 1;
    let area = items[start].size * scale;
    for (; end < items.length; end++) {
      const more = area + items[end].size * scale;
      if (worst(more, items[end]) > worst(area, items[end - 1])) break;
      area = more;
    }
    const thickness = area / side;
    const column = width >= height;
    let along = 0;
    for (const i of range(start, end)) {
      const length = (items[i].size * scale) / thickness;
      yield column
        ? [i, { x, y: y + along, width: thickness, height: length }]
        : [i, { x: x + along, y, width: length, height: thickness }];
      along += length;
    }
    if (column) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
    start = end;
  }
}
