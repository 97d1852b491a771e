"""All that a change of precision knows about particular operators, as sets of their ids."""


def _ids(names: str) -> frozenset[str]:
    return frozenset(name.replace("ms:", "com.microsoft::") for name in names.split())


LINK = "link"
"""Stands for the passing of a value into or out of a subgraph or function."""

# Which operators move to a half type.

WORKS_IN_HALF = _ids("""
    Abs Acos Acosh Add ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool BatchNormalization
    CausalConvWithState Celu CenterCropPad Clip Col2Im Compress Concat ConstantOfShape Conv
    ConvTranspose Cos Cosh DeformConv DepthToSpace Div Dropout Einsum Elu Equal Erf Exp Expand
    EyeLike Flatten GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool
    GlobalMaxPool Greater GreaterOrEqual GroupNormalization HardSigmoid HardSwish Hardmax Identity
    InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual
    LinearAttention Log LogSoftmax LpNormalization LpPool MatMul Max MaxPool MaxUnpool Mean Min Mish
    Mod Mul Neg NegativeLogLikelihoodLoss PRelu Pad Pow RMSNormalization RNN Reciprocal ReduceL1
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize
    ReverseSequence RotaryEmbedding Scatter ScatterElements ScatterND Selu Shrink Sigmoid Sign
    SimplifiedLayerNormalization Sin Sinh Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign
    SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tan Tanh TensorScatter ThresholdedRelu Tile TopK
    Transpose Trilu Unique Unsqueeze Upsample Where
    ms:Attention ms:BiasGelu ms:EmbedLayerNormalization ms:FastGelu ms:FusedConv ms:FusedGemm
    ms:FusedMatMul ms:GatherBlockQuantized ms:Gelu ms:GroupQueryAttention ms:MatMulNBits ms:MoE
    ms:MultiHeadAttention ms:QuickGelu ms:RotaryEmbedding ms:SkipLayerNormalization
    ms:SkipSimplifiedLayerNormalization
""")
"""The tests run each of these in float16. Any other operator stays in float32.

Cast, CastLike, Constant, `READS_ONLY_SHAPE` and `CONTROL_FLOW` compute nothing and need no entry.
Some are left out on purpose. onnxruntime cannot load MeanVarianceNormalization or MelWeightMatrix
in float16. A random half is too often exactly 0 or 1. See also `OVERFLOWING`.
"""
FAILS_WITH_REDUCTION = _ids("ScatterElements ScatterND")
"""onnxruntime's half kernels refuse a `reduction`."""
BOUND_TO_TYPE = _ids("BitCast ai.onnx.ml::TreeEnsemble")
"""These keep even a half type, since they depend on its bits or have thresholds of that type."""
READS_ONLY_SHAPE = _ids("Shape Size")
CONTROL_FLOW = _ids("If Loop Scan")
QUANTIZED_PATTERN = "Quantize(Linear|LSTM|MatMul)|Dequantize|Integer|(^|::)Q[A-Z]"
"""Matches the ids of the operators that have scales."""
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "value")
"""The attributes that give the type of an output."""

# What operators do to the numbers that they read.

GATHERING = _ids("Gather GatherElements GatherND")
"""These pick a few elements from a table."""
MOVING = (GATHERING | {LINK}) | _ids("""
    Compress Concat DepthToSpace Expand Flatten Identity Pad Reshape ScatterElements ScatterND Slice
    SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze Where
""")
"""These copy elements and compute nothing."""
ADDING = _ids("Add Sub Sum")
SCALING = _ids("Div Mul")
BOUNDING = _ids("Clip Max Min")
SUMMING = _ids("AveragePool GlobalAveragePool ReduceMean ReduceSum")
"""These add up the elements of one tensor."""
SHRINKING = _ids("Div Log Mod Pow Reciprocal Sqrt")
"""These can turn a large count into a small number."""
ARITHMETIC = (ADDING | SCALING | BOUNDING | SHRINKING) | _ids("""
    Abs Exp Mean Neg ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Resize
""")
"""These are cheap and have no weights, so a chain of them can stay in float32."""
PROJECTING = _ids("Conv Einsum Gemm MatMul ms:FusedMatMul ms:MatMulNBits")
"""The linear layers."""
LINEAR = MOVING | ADDING | SCALING | PROJECTING | _ids("DFT Neg STFT")
"""The filters and transforms that make a spectrum of a signal are built from these."""
COMPARING = _ids("Equal Greater GreaterOrEqual Less LessOrEqual Mod")
PERIODIC = _ids("Cos Sin Tan")
COUNTING = _ids("AffineGrid Ceil CumSum Floor Range Round")
"""These give positions or whole numbers."""
FIRST_COORDINATE_INPUT = {
    "GridSample": 1,
    "MaxRoiPool": 1,
    "NonMaxSuppression": 0,
    "OneHot": 0,
    "RoiAlign": 1,
}
"""The operators whose inputs hold coordinates, from this position on."""
RESIZING = _ids("Resize Upsample")
"""Their scales decide the size of their output."""
MAY_BE_DROPPED = (MOVING - GATHERING) | ADDING | SCALING | _ids("Dropout")
"""A runtime removes these where they change nothing."""

# Poles, norms and masks.

POLE_INPUT = {
    **dict.fromkeys(_ids("Acos Acosh Asin Atanh Log Pow Reciprocal ReduceLogSum Sqrt"), 0),
    **dict.fromkeys(_ids("Div Mod"), 1),
}
"""The input at which one number, such as 0 or 1, gives infinity or borders on NaN."""
GUARDING = ADDING | BOUNDING | _ids("Mul")
"""With a constant, these can hold a value off a pole."""
LEADS_TO_POLE = MOVING | GUARDING | _ids("Abs Neg Sqrt")
"""A guard still guards with these between it and the pole."""
TURNS_AT_ONE = _ids("Acos Acosh Asin Atanh Log")
"""These change fast near 1, relative to their result, so a constant there needs all its digits."""
OVERFLOWING = _ids("DFT Det ReduceProd STFT")
"""Their results are often beyond float16, even from small inputs."""
SUMS_SQUARES = _ids("ReduceL2 ReduceSumSquare")
COMPRESSING = _ids("Log Pow Reciprocal ReduceL2 ReduceLogSum Sqrt")
"""These bring a sum of squares back to the scale of the data."""
SKIP_RMS_NORMALIZING = _ids("ms:SkipSimplifiedLayerNormalization")
"""These normalise the sum of their first two inputs."""
RMS_NORMALIZING = SKIP_RMS_NORMALIZING | _ids("RMSNormalization SimplifiedLayerNormalization")
ON_RESIDUAL_PATH = {LINK} | _ids("Clip Identity Reshape Transpose")
"""These may lie between a residual sum and its normalisation."""
VARIANCE_INPUT = {"BatchNormalization": 4}
"""The input that holds stored variances."""
TAKES_MASK = _ids("Attention Softmax ms:Attention ms:GroupQueryAttention ms:MultiHeadAttention")
"""To these, one very negative score means the same as another."""
CARRIES_MASK = (MOVING - {LINK}) | _ids("Add Max Min Mul Sum")
"""These may lie between a mask and its Softmax."""
BOUNDED = (TAKES_MASK | RMS_NORMALIZING | PERIODIC) | _ids("""
    Atan BatchNormalization Erf GRU GroupNormalization HardSigmoid Hardmax InstanceNormalization
    LSTM LayerNormalization LpNormalization MeanVarianceNormalization RNN Sigmoid Sign Softsign Tanh
    ms:SkipLayerNormalization
""")
"""Their results fit a half, however large their inputs are."""
FLOAT32_ATTRIBUTES = frozenset({"epsilon", "seed"})
"""Kernels use these in float32 whatever the type of the tensors, so they may have any size."""
