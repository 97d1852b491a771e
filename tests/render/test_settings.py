"""What is passed on holds no weights, wherever a model keeps them."""

import json
import re

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import fastonnx
from tests.support.commands import run
from tests.support.graphs import FUNCTION, parsed
from tests.support.models import float_value, model_of

SECRET = 731337
SECRETS = {
    AttributeProto.FLOAT: float(SECRET),
    AttributeProto.FLOATS: [float(SECRET)],
    AttributeProto.INTS: [SECRET],
    AttributeProto.STRING: str(SECRET),
    AttributeProto.STRINGS: [str(SECRET)],
}
TABLE = numpy_helper.from_array(np.array([SECRET, 2]), "table")


@pytest.fixture
def views(tmp_path):
    """Return the page, the picture and the notebook view of a model."""

    def views_of(model):
        fastonnx.save(model, path := tmp_path / "m.onnx")
        page, picture = run("report", path).out, run("draw", path, "--unfold").out
        return page, picture, model._repr_html_()

    return views_of


def model_with(nodes, weights=(), **fields):
    domains = {"": 21, "ai.onnx.ml": 3, "com.microsoft": 1, "own": 1}
    opsets = [helper.make_opsetid(*opset) for opset in domains.items()]
    for number, node in enumerate(nodes):
        node.output[:] = node.output or [f"y{number}"]
    proto = model_of(nodes, [float_value("x", [2])], [], weights, opset_imports=opsets, **fields)
    return fastonnx.load(proto.SerializeToString())


def holder(op_type, domain="", **attributes):
    return helper.make_node(op_type, ["x"], [], domain=domain, **attributes)


def classical_models():
    return model_with(
        [
            holder(schema.name, schema.domain, **{name: SECRETS[int(attribute.type)]})
            for schema in onnx.defs.get_all_schemas_with_history()
            if schema.domain == "ai.onnx.ml"
            for name, attribute in schema.attributes.items()
            if int(attribute.type) in SECRETS.keys() - {AttributeProto.STRING}
            and name != "inputdimensions"
        ]
        + [holder("LabelEncoder", "ai.onnx.ml", default_int64=SECRET, default_string=str(SECRET))]
    )


def constants():
    values = {
        f"value_{AttributeProto.AttributeType.Name(t).lower()}": v for t, v in SECRETS.items()
    }
    sparse = helper.make_sparse_tensor(TABLE, numpy_helper.from_array(np.array([0, 1])), [3])
    values |= {"value_int": SECRET, "value": TABLE, "sparse_value": sparse}
    return model_with([helper.make_node("Constant", [], [], **{k: v}) for k, v in values.items()])


def vocabularies_and_blobs():
    words = [str(SECRET)]
    return model_with(
        [
            holder("TfIdfVectorizer", pool_strings=words, weights=[float(SECRET)]),
            holder("TfIdfVectorizer", pool_int64s=[SECRET], ngram_indexes=[SECRET]),
            holder("StringNormalizer", stopwords=words),
            holder("EPContext", "com.microsoft", ep_cache_context=b"%d\xff" % SECRET),
            holder("Snpe", "com.microsoft", DLC=str(SECRET)),
            *(holder("Tokenizer", "own", vocab=secret) for secret in SECRETS.values()),
            holder("Dequantize", "own", scales=[float(SECRET)]),
        ]
    )


def functions():
    return parsed(f"""g (int64[2] x) => (int64[2] y, int64[2] z) {{
        y = local.Shift (x)
        z = local.Shift <by = [{SECRET}, 1]> (x)
    }}
    {FUNCTION} Shift <by: ints = [{SECRET}, 1]> (a) => (b) {{
        c = Constant <value_ints: ints = @by> ()
        b = Add (a, c)
    }}""")


def small_tensors():
    return parsed(f"""g (int64[2] ids, float[4] x) => (int64[2] y, float[?] z)
        <int64[2] table = {{{SECRET}, 4}}, int64[1] last = {{1}}> {{
        copy = Identity (table)
        y = Add (ids, copy)
        count = Shape (table)
        size = Gather (table, last)
        z = Reshape (x, size)
        least = ReduceMin (table)
        again = Reshape (x, least)
    }}""")


def entry_out_of_range():
    weight = TensorProto(name="w", data_type=TensorProto.UINT8, dims=[1], int32_data=[SECRET])
    return model_with([], [weight])


@pytest.mark.parametrize(
    "build",
    [
        classical_models,
        constants,
        vocabularies_and_blobs,
        functions,
        small_tensors,
        entry_out_of_range,
    ],
)
def test_no_view_holds_a_weight(build, views):
    for view in views(build()):
        assert str(SECRET) not in view.replace(",", "")


def test_settings_and_sizes_are_shown_and_weights_have_their_types(views):
    model = parsed("""g (float[n, 6] x) => (float[?, ?, ?] y)
        <int64[1] first = {0}, int64[2] rest = {2, 3}> {
        shape = Shape (x)
        rows = Gather (shape, first)
        sizes = Concat <axis = 0> (rows, rest)
        split = Reshape (x, sizes)
        leaky = LeakyRelu <alpha = 0.25> (split)
        half = Cast <to = 10> (leaky)
        y = local.Own <strides = [7, 9], bias = [0.5, 0.5], to = 11> (half)
    }""")
    page, picture, _ = views(model)
    texts = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["texts"]
    assert {"[n, 6]", "[2, 3]", "[n, 2, 3]", "0.25", "FLOAT16", "[7, 9]", "FLOAT[2]"} <= set(texts)
    for detail in "alpha=0.25", "to=FLOAT16", "strides=[7, 9", "bias=FLOAT[2", "to=11":
        assert detail in picture
