"""The operators of `ai.onnx.ml`: encoders, linear models, support vectors and trees."""

from __future__ import annotations

from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim, product
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.diagnostics import Code
from fastonnx.ops.counting import Sized
from fastonnx.ops.definitions import ML, op
from fastonnx.ops.numerics import BOUND_TO_TYPE, FLOAT32
from fastonnx.ops.operands import agreed, chosen, positive, ranked, same_shape
from fastonnx.ops.traits import NO_SIZE_INPUTS, PLAIN, PURE

_LISTS = {
    "strings": DataType.STRING,
    "int64s": DataType.INT64,
    "ints": DataType.INT64,
    "floats": DataType.FLOAT,
}

op("Binarizer Imputer Normalizer Scaler", PLAIN, domain=ML, half=FLOAT32)(same_shape)


def _listed(c: Context, prefix: str) -> tuple[int, int]:
    """Return the element type and the length of the one attribute of a family that is given."""
    if (tensor := c.attr(f"{prefix}_tensor")) is not None:
        return tensor.dtype, tensor.size
    for suffix, dtype in _LISTS.items():
        if values := c.attr(f"{prefix}_{suffix}"):
            return dtype, len(values)
    raise Unknown(f"no attribute lists its {prefix}")


def _rows(c: Context, index: int = 0) -> Dim:
    """Return the number of samples. A vector is one."""
    shape = c[index].shape
    return c.fresh() if shape is None else shape[0] if len(shape) > 1 else 1


@op("ArrayFeatureExtractor", PLAIN, domain=ML, half=FLOAT32)
def _extract(c: Context) -> tuple[Any, ...]:
    if len(shape := ranked(c, 0, 1)) == 1:
        raise Unknown("the specification and onnxruntime differ on the rank for a vector")
    return (*shape[:-1], None if c[1].shape is None else product(c.shape(1)))


@op("CastMap", PLAIN, domain=ML, half=FLOAT32)
def _cast_map(c: Context) -> tuple[Any, ...]:
    c.dtypes[0] = DataType[chosen(c, "cast_to", "TO_FLOAT TO_INT64 TO_STRING").removeprefix("TO_")]
    return (
        1,
        positive(c, "max_map") if chosen(c, "map_form", "DENSE SPARSE") == "SPARSE" else None,
    )


@op("CategoryMapper", PLAIN, domain=ML, half=FLOAT32)
def _map_categories(c: Context) -> tuple[Dim, ...]:
    if c[0].dtype:
        c.dtypes[0] = DataType.INT64 if c[0].dtype == DataType.STRING else DataType.STRING
    return c.shape(0)


@op("LabelEncoder", PLAIN, domain=ML, half=FLOAT32)
def _encode_labels(c: Context) -> tuple[Dim, ...]:
    if c.version < 2:
        return _map_categories(c)
    c.dtypes[0], values = _listed(c, "values")
    dtype, keys = _listed(c, "keys")
    if c[0].dtype not in (0, dtype):
        raise c.fail(f"its keys are {DataType(dtype)}, unlike {{0}}", Code.TYPE_MISMATCH)
    if keys != values:
        raise c.fail(f"it has {keys} keys and {values} values")
    return c.shape(0)


@op("DictVectorizer", PLAIN, domain=ML, half=FLOAT32)
def _vectorize_map(c: Context) -> tuple[Dim, ...]:
    c.dtypes[0] = item.dtype if (item := c[0].item) else 0
    return (1, len(c.attr("string_vocabulary") or c.attr("int64_vocabulary", ())))


@op("FeatureVectorizer", PLAIN, domain=ML, half=FLOAT32)
def _vectorize_features(c: Context) -> tuple[Dim, ...]:
    widths = c.attr("inputdimensions", ())
    if len(widths) != len(c):
        raise c.fail(f"it has {len(widths)} inputdimensions for {len(c)} inputs")
    return (_rows(c), sum(widths))


@op("OneHotEncoder", PLAIN, domain=ML, half=FLOAT32)
def _encode_one_hot(c: Context) -> tuple[Dim, ...]:
    return (*c.shape(0), _listed(c, "cats")[1])


def _linear_macs(n: Sized) -> int:
    vectors = len(n.attr("support_vectors", ()))
    return n.rows() * (vectors + len(n.attr("coefficients", ())))


def _classified(c: Context) -> tuple[Dim, int]:
    c.dtypes[0], classes = _listed(c, "classlabels")
    return _rows(c), classes


def _require_coefficients(c: Context, rows: int) -> None:
    count = len(c.attr("coefficients", ()))
    if shape := c[0].shape:
        message = f"its {count} coefficients are too few for {rows} rows as wide as {{0}}"
        c.require(count, rows * shape[-1], message)


@op("LinearClassifier", PURE | NO_SIZE_INPUTS, domain=ML, half=FLOAT32, macs=_linear_macs)
def _classify_linearly(c: Context) -> list[tuple[Dim, ...]]:
    rows, classes = _classified(c)
    scores = len(c.attr("intercepts", ()))
    _require_coefficients(c, scores)
    if (scores, classes) != (1, 2):  # one score stands for both classes
        classes = agreed(c, classes, scores, "scores that do not match the labels")
    return [(rows,), (rows, classes)]


@op("SVMClassifier", PURE | NO_SIZE_INPUTS, domain=ML, half=FLOAT32, macs=_linear_macs)
def _classify_by_vectors(c: Context) -> list[tuple[Dim, ...]]:
    rows, classes = _classified(c)
    if classes > 2 and any(c.attr("vectors_per_class", ())) and not c.attr("prob_a"):
        classes = agreed(c, classes, classes * (classes - 1) // 2, "the number of raw scores")
    return [(rows,), (rows, classes)]


@op("TreeEnsembleClassifier", PLAIN, domain=ML, half=FLOAT32)
def _classify_by_trees(c: Context) -> list[tuple[Dim, ...]]:
    rows, classes = _classified(c)
    return [(rows,), (rows, classes)]


@op("LinearRegressor", PURE | NO_SIZE_INPUTS, domain=ML, half=FLOAT32, macs=_linear_macs)
def _regress_linearly(c: Context) -> tuple[Dim, ...]:
    _require_coefficients(c, positive(c, "targets"))
    return (_rows(c), c.attr("targets"))


@op("SVMRegressor", PURE | NO_SIZE_INPUTS, domain=ML, half=FLOAT32, macs=_linear_macs)
def _regress_by_vectors(c: Context) -> tuple[Dim, ...]:
    return (_rows(c), 1)


@op("TreeEnsemble", PLAIN, domain=ML, half=BOUND_TO_TYPE)
@op("TreeEnsembleRegressor", PLAIN, domain=ML, half=FLOAT32)
def _regress_by_trees(c: Context) -> tuple[Any, ...]:
    return (_rows(c), c.attr("n_targets"))


@op("ZipMap", PLAIN, domain=ML, half=FLOAT32)
def _zip(c: Context) -> Fact:
    dtype, classes = _listed(c, "classlabels")
    if c[0].shape is not None:
        c.equal(
            ranked(c, 0, 1)[-1], classes, f"{{0}} must have a score for each of {classes} labels"
        )
    entry = Fact(dtype, kind="map", item=Fact(DataType.FLOAT, ()))
    return Fact(0, (_rows(c),), kind="seq", item=entry)
