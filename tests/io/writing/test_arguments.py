import pytest

import fastonnx
from fastonnx import interop
from tests.support.models import chain


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (fastonnx.split_weights, []),
        (fastonnx.attach_weights, [{}]),
        (fastonnx.extract, [["v0"], ["v1"]]),
        (fastonnx.translate, [{}, {}]),
        (interop.infer_shapes, []),
        (interop.inference_session, []),
        (interop.to_ir, []),
    ],
)
def test_a_message_of_onnx_is_refused_with_the_way_to_convert_it(function, arguments):
    with pytest.raises(TypeError, match=r"not a ModelProto.*from_onnx"):
        function(chain(1), *arguments)


def test_weights_are_not_saved_to_a_url():
    with pytest.raises(ValueError, match="is a URL"):
        fastonnx.save_weights({"w": [1.0]}, "memory://bucket/weights.npz")
