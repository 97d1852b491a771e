"""The queries and edits of a builder: from names and records to the index, with all checks."""

from fastonnx._core.graph.bodies import inputs_of
from fastonnx._core.graph.index import Body, Editor, Index
from fastonnx._core.records.node import Node
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._faults import Fault
from fastonnx._text import listed, quote
from fastonnx.diagnostics import Code
from fastonnx.io.writing.ir_versions import ir_version_for
from fastonnx.model.model import Model
from fastonnx.model.stored import graphs_of
from fastonnx.ops.versions import LATEST_IR_VERSION
from fastonnx.rewriting.assembly import Assembly
from fastonnx.rewriting.builder.draft import Draft

_NUMBERS_OR_TEXT = {
    t for t in AttributeType if t.name.removesuffix("S") in ("INT", "FLOAT", "STRING")
}

_NO_NODE = Fault(
    Code.UNKNOWN_NAME,
    "{node} {reason}",
    "take nodes from this builder's nodes(), producer() or consumers(), and from body() for "
    "those of a subgraph",
)
_NOT_LISTED = Fault(Code.UNKNOWN_NAME, "the graph has no {side} {name}; its {side}s are {names}")
_CYCLE = Fault(Code.CYCLE, "{name} depends on the node that is to read it")
_PASSED_THROUGH = Fault(
    Code.DUPLICATE_VALUE,
    "{name} is both an input and an output of the model, so they cannot become two values",
    "call remove_output first, and add the output again under another name",
)


def records(draft: Draft, nodes: list[int]) -> list[Node]:
    """Return some of a draft's nodes as they stand, and remember which node each record is."""
    editor = draft.editor
    current = editor.records(nodes)
    if edited := {node for node in editor.control_flow_nodes(nodes) if _has_edits(editor, node)}:
        pairs = zip(nodes, current, strict=True)
        current = [Assembly(editor).current(n) if n in edited else record for n, record in pairs]
    draft.handles.update(zip(current, nodes, strict=True))
    return current


def number_of(draft: Draft, record: Node) -> int:
    """Return the node that a record stands for: one that was handed out, or the source's own."""
    node = draft.handles.get(record) if isinstance(record, Node) else None
    if node is None:
        if not isinstance(record, Node):
            raise TypeError(f"a node is a Node, not a {type(record).__name__}")
        node = draft.source_nodes.get(record)
    if node is None:
        raise _NO_NODE.error(node=repr(record), reason="is not a node of this graph")
    if draft.editor.is_removed(node):
        raise _NO_NODE.error(node=repr(record), reason="has been removed or replaced")
    return node


def consumers(draft: Draft, value: int) -> list[int]:
    """Return the draft's own nodes that read or capture a value."""
    editor, body = draft.editor, draft.body
    if editor.owner(value) is body:
        return sorted(editor.consumers(value), key=editor.position)
    return [node for node in editor.nodes(body) if value in editor.reads(node)]


def body_of(draft: Draft, record: Node, attribute: str | None) -> Body:
    """Return the graph that a node holds in an attribute, or else the function that it calls."""
    editor, node = draft.editor, number_of(draft, record)
    if attribute is None:
        if (callee := editor.operator(node).callee) is None:
            raise ValueError(f"{record!r} calls no function of the model; name an attribute")
        return callee
    names = (name for name, _ in graphs_of(editor.record(node)))
    pairs = zip(names, editor.subgraphs(node), strict=True)
    held = {name: body for name, body in pairs if body.step.endswith(".g")}
    if attribute not in held:
        others = f"; it has {listed(list(held))}" if held else ""
        raise ValueError(f"{record!r} has no graph in an attribute {attribute!r}{others}")
    return held[attribute]


def replace_uses(draft: Draft, old: int, new: int) -> None:
    """Have what reads `old` in a draft read `new`, but for the nodes that `new` depends on."""
    editor, body = draft.editor, draft.body
    if old == new:
        return
    is_own, owner = editor.owner(old) is body, editor.owner(new)
    uses = editor.uses(old) if is_own else _uses_inside(editor, body, old)
    needed = draft.rewriter.ancestry(owner).needed(new, [node for node, _ in uses], old)
    if needed and owner is not body:
        raise _CYCLE.error(name=quote(editor.name(new)))
    if draft.is_main and editor.is_input(old):
        infos = (body.outputs.get(node) for node, _ in uses)
        if any(info and info.name == editor.name(old) for info in infos):
            raise _PASSED_THROUGH.error(name=quote(editor.name(old)))
    for node, position in uses:
        if node not in needed:
            editor.set_input(node, position, new)
    if is_own:
        draft.successors[old] = new
    draft.rewriter.note_edit([(old, new)])


def replace_node(draft: Draft, record: Node, new: Node) -> None:
    """Put a node in another's place. What it has in common with `record` stays as it is now."""
    editor, node = draft.editor, number_of(draft, record)
    if not isinstance(new, Node):
        raise TypeError(f"the new node is a Node, not a {type(new).__name__}")
    draft.require_opset(new.domain, new.op_type)
    # The record may be older than an edit of its inputs or its subgraphs.
    present = editor.inputs(node)
    inputs = present
    if new.inputs != record.inputs:
        current = dict(zip(record.inputs, present, strict=True))
        inputs = [current.get(name) or draft.value(name) if name else 0 for name in new.inputs]
    for value in {*inputs, *_new_captures(draft, record, new)}.difference(present, [0]):
        if draft.rewriter.ancestry(editor.owner(value)).needed(value, [node]):
            raise _CYCLE.error(name=quote(editor.name(value)))
    if new.outputs != record.outputs:
        added = [name for name in new.outputs if name]
        for name in set(added).intersection(record.outputs):
            added.remove(name)
        draft.free_names(added)
    if new.name and new.name != record.name:
        draft.free_node_name(new.name)
    has_no_records = all(
        attribute.type in _NUMBERS_OR_TEXT for attribute in new.attributes.values()
    )
    if not has_no_records or new.overload or new.metadata or new.device_configurations:
        draft.rewriter.need(ir_version_for(new))
    held = editor.subgraphs(node)
    kept = (
        dict(zip((id(graph) for _, graph in graphs_of(record)), held, strict=True))
        if held
        else None
    )
    names = tuple(editor.names(inputs))
    stored = new if names == new.inputs else new.replace(inputs=names)
    _forget_constant(draft, node)
    successor = draft.handles[new] = editor.add_node(draft.body, stored, inputs, node, kept)
    swaps = [(value, value) for value in editor.outputs(successor) if value]
    draft.rewriter.note_edit(swaps if editor.outputs(successor) == editor.outputs(node) else None)


def _new_captures(draft: Draft, record: Node, new: Node) -> list[int]:
    """Return the outer values that the graphs read which `new` has not taken from `record`."""
    kept, captured = {id(graph) for _, graph in graphs_of(record)}, list[int]()
    for _, graph in graphs_of(new):
        if id(graph) not in kept:
            index = Index(Model(graph, ir_version=LATEST_IR_VERSION, opsets={}))
            captured += map(draft.named, index.names(index.undefined()))
    return captured


def remove(draft: Draft, record: Node) -> None:
    """Remove a node. Its outputs stay undefined for whatever still reads them."""
    node = number_of(draft, record)
    _forget_constant(draft, node)
    editor, outputs = draft.editor, draft.editor.outputs(node)
    editor.remove_node(node)
    # A name that is defined anew may give its readers another type.
    draft.rewriter.note_edit(None if any(map(editor.is_read, outputs)) else ())


def remove_input(draft: Draft, name: str) -> None:
    """Take a value off a draft's inputs."""
    editor, body = draft.editor, draft.body
    value = editor.find(body, _name(name))
    if not editor.is_input(value) or editor.owner(value) is not body:
        names = editor.names(inputs_of(body))
        raise _NOT_LISTED.error(side="input", name=quote(name), names=listed(names))
    editor.remove_input(value)
    draft.rewriter.note_edit()


def remove_output(draft: Draft, name: str) -> None:
    """Take each output of this name off a draft's outputs."""
    outputs = draft.work.outputs(draft.body)
    if _name(name) not in outputs:
        raise _NOT_LISTED.error(side="output", name=quote(name), names=listed(outputs))
    for node in outputs.pop(name):
        draft.editor.remove_node(node)
    if draft.is_main and not draft.editor.is_input(draft.editor.find(draft.body, name)):
        draft.work.freed.add(name)
    draft.work.note_interface(draft.body)
    draft.rewriter.note_edit(())


def _name(given: object) -> str:
    if not isinstance(given, str):
        raise TypeError(f"a value is a str, not {type(given).__name__}")
    return given


def _has_edits(editor: Editor, node: int) -> bool:
    return any(body.is_edited for body in editor.subgraphs(node))


def _uses_inside(editor: Editor, body: Body, value: int) -> list[tuple[int, int]]:
    nodes = [n for inner in editor.bodies_in(body) for n in (*editor.nodes(inner), *inner.outputs)]
    return [(n, at) for n in nodes for at, read in enumerate(editor.inputs(n)) if read == value]


def _forget_constant(draft: Draft, node: int) -> None:
    if draft.editor.operator(node).is_constant:
        draft.stored.clear()
