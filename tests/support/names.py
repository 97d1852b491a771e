"""A model whose every text would be markup or a control sequence, if it were not escaped."""

import numpy as np
from onnx import helper, numpy_helper

from tests.support.models import float_value, model_of

AWKWARD_NAMES = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(2)>",
    "<!--<script>",
    '" onclick="alert(3)" x=\'',
    "[bold red]rich[/] :smile:",
    "\x1b[2J\x1b]0;title\x07\x9b",
    "tab\tline\nreturn\r",
    "&amp; &lt; &unknown; &#0; ]]> &",
    'a\\"]; x -> y [label="\\N \\G \\l\\',
    "{0} {name} %s $x$ | }",
    "名前 größe \u202e\u2028\uffff",
    "__proto__",
    "constructor",
]


def awkward_model():
    """Return a chain with a node, an operator, a weight and a metadata entry for each name."""
    nodes, weights = [], []
    value = AWKWARD_NAMES[0]
    for i, name in enumerate(AWKWARD_NAMES):
        weights.append(numpy_helper.from_array(np.full((2, 50 + i), i, np.float32), f"{name} w"))
        inputs, value = [value, f"{name} w"], f"{name} out"
        nodes.append(helper.make_node(name, inputs, [value], name, **{name: name}))
    inputs = [float_value(AWKWARD_NAMES[0], AWKWARD_NAMES[4:6])]
    everything = " ".join(AWKWARD_NAMES)
    texts = dict.fromkeys(("producer_name", "doc_string", "domain"), everything)
    model = model_of(nodes, inputs, [float_value(value)], weights, **texts)
    model.graph.name = AWKWARD_NAMES[1]
    helper.set_model_props(model, {name: name for name in AWKWARD_NAMES})
    return model
