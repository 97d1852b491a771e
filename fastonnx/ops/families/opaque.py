"""onnxruntime's operators of which we know only the signatures."""

from __future__ import annotations

from fastonnx.ops.definitions import MICROSOFT, op
from fastonnx.ops.traits import OPAQUE

op("DisentangledAttention_TRT GRUUnit GivenTensorFill", OPAQUE)(None)
op("MultilevelCropAndResize_TRT PyramidROIAlign_TRT", OPAQUE)(None)
op(
    "BifurcationDetector BitmaskBiasDropout BitmaskDropout ConvStateReplay DecoderAttention "
    "DequantizeBFP DynamicSparseAttention EPContext EngramGate GatedDeltaNetStateReplay "
    "GatherPacked HyperConnectionLowRankMix HyperConnectionPostMix HyperConnectionPreMix "
    "Irfft IsAllFinite Mamba2Verify MoEGroupRouter NGramHashMapping "
    "PackedSparseAttentionIndexer PackedSparseAttentionIndexerMerge QOrderedAttention "
    "QOrderedMatMul QuantizeBFP RMSNormRotary ReduceSumInteger Rfft RouterGateUpProj Snpe "
    "SparseAttentionIndexer SparsePagedAttention SparseToDenseMatMul SpeculativePrefixCommit "
    "VarlenNGramHashMapping",
    OPAQUE,
    domain=MICROSOFT,
)(None)
