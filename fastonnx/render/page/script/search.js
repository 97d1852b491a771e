// What a query means, for tensors, nodes and values alike. An entry must match all of its words.

const TYPE_ALIASES = new Map(
  Object.entries({
    float: "float32 fp32 f32",
    float16: "fp16 f16 half",
    double: "float64 fp64 f64",
    bfloat16: "bf16",
    bool: "boolean",
  }).flatMap(([dtype, aliases]) => aliases.split(" ").map((alias) => [alias, dtype])),
);
const TYPE_NAMES = new Set(data.dtypes.map((name) => name.toLowerCase()));
const shortOperator = memoised((name) => name.toLowerCase().split("::").at(-1));
const OPERATOR_NAMES = new Set(operators.map((operator) => shortOperator(operator.name)));

const folded = memoised((part) => part.toLowerCase().replace(/\s/g, ""));
const literal = (word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const dtypeNamed = (word) => TYPE_ALIASES.get(word) ?? (TYPE_NAMES.has(word) ? word : null);
const exactQuery = (name) => JSON.stringify(name);

function quotedName(word) {
  try {
    return word.startsWith('"') ? JSON.parse(word) : null;
  } catch {
    return word.replace(/^"|"$/g, "");
  }
}

// Returns a test of entries: {name, operator, dtype, shape, scope, file}.
function wordTest(word) {
  const name = quotedName(word);
  if (name !== null) return (entry) => entry.name === name;
  const lower = word.toLowerCase();
  const [, prefix, shape] = lower.replace(/\s/g, "").match(/^(\w*)(\[.*)$/) ?? [];
  if (shape && (!prefix || dtypeNamed(prefix))) {
    // A shape that is still open matches those that start so.
    const fits = shape.endsWith("]") ? (found) => found === shape : (found) => found.startsWith(shape);
    return (entry) => fits(folded(entry.shape)) && (!prefix || folded(entry.dtype) === dtypeNamed(prefix));
  }
  const dtype = dtypeNamed(lower);
  // `layer.1` is not in `layer.10`, nor `int8` in `uint8`.
  const before = dtype && lower.startsWith("int") ? "(?<!u)" : /^\d/.test(word) ? "(?<!\\d)" : "";
  const after = /\d$/.test(word) ? "(?!\\d)" : "";
  const pattern = new RegExp(before + literal(word.slice(0, 1000)) + after, "i");
  const holds = memoised((part) => pattern.test(part));
  const isInName = (entry) => pattern.test(entry.name) || holds(scopePath(entry.scope));
  if (dtype) return (entry) => folded(entry.dtype) === dtype || isInName(entry);
  // The operator `Mul` is not the operator `MatMul`.
  const isOperator = OPERATOR_NAMES.has(lower) ? (operator) => shortOperator(operator) === lower : holds;
  return (entry) => isInName(entry) || isOperator(entry.operator) || holds(entry.shape) || holds(entry.file);
}

// Returns the entries that match. A whole name does, whatever it holds.
function matching(entries, query) {
  const whole = query.trim();
  const tests = (whole.match(/"(?:[^"\\]|\\.)*"|[^\s[]*\[[^\]]*\]?\S*|\S+/g) ?? []).map(wordTest);
  return entries.filter((entry) => entry.name === whole || tests.every((test) => test(entry)));
}
