"""onnxruntime's operators whose outputs just have the shapes of inputs."""

from __future__ import annotations

from functools import partial

from fastonnx._core.shapes.families.registry import MICROSOFT, rule
from fastonnx._core.shapes.walk import Context, Fact

# For each output in turn, the input whose shape it has.
_ROWS: dict[tuple[str, str], tuple[int, ...]] = {
    ("", "Affine ImageScaler ParametricSoftplus Scale ScaledTanh"): (0,),
    (MICROSOFT, "BiasGelu FastGelu Gelu QuickGelu ScaledSiLU"): (0,),
    (MICROSOFT, "BiasAdd BiasSoftmax GatedAdd Inverse SampleOp Trilu"): (0,),
    (MICROSOFT, "BranchwiseRMSNorm GatedRMSNorm GroupNorm"): (0,),
    (MICROSOFT, "MoE QMoE MoEPacked MRotaryEmbedding RotaryEmbedding"): (0,),
    (MICROSOFT, "DequantizeLinear QLinearLeakyRelu QLinearSigmoid QLinearSoftmax"): (0,),
    (MICROSOFT, "QOrderedGelu QOrderedLayerNormalization QuantizeWithOrder"): (0,),
    (MICROSOFT, "LongformerAttention QOrderedLongformerAttention"): (0,),
    (MICROSOFT, "BiasDropout SkipGroupNorm"): (0, 0),
    (MICROSOFT, "LinearAttentionGate"): (0, 3),
    (MICROSOFT, "GemmaRotaryEmbedding"): (1, 3),
    (MICROSOFT, "NGramRepeatBlock"): (1,),
}


def _like(inputs: tuple[int, ...], c: Context) -> list[Fact]:
    return [Fact(0, c[index].shape) for index in inputs]


for (_domain, _op_types), _inputs in _ROWS.items():
    rule(_op_types, _domain)(partial(_like, _inputs))
