"""The types of values. Each class is one case of ONNX's `TypeProto`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from fastonnx._core.records.members import Member, build, checked, define, replaced
from fastonnx._core.records.record import Record, plain_record, register
from fastonnx._core.schema.dtypes import DataType, as_data_type
from fastonnx._faults import RANK_LIMIT
from fastonnx._text import printable, shape_text
from fastonnx.model.base import SmallRecord

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Dim: TypeAlias = int | str | None
Shape: TypeAlias = tuple[Dim, ...]


class Type(SmallRecord):
    """The base of all types. An instance of just this class is a type that says nothing."""

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]] = ("denotation",)
    _case: ClassVar[tuple[str, str]] = ("", "")
    """The field that holds the details, and its message."""

    denotation: Member[str] = Member("denotation", "")

    def __init__(self, *, denotation: str = "") -> None:
        build(self, "Type", {"denotation": denotation})

    def _build(self, denotation: str, **fields: Any) -> None:
        details = plain_record(self._case[1])
        build(self, "Type", {"denotation": denotation, self._case[0]: self._lower(details, fields)})

    def _details(self) -> Record:
        details: Record = self._get(self._case[0])
        return details

    def _lower(self, details: Record, fields: dict[str, Any]) -> Record:
        """Return the details with public fields set."""
        return replaced(details, fields)

    def replace(self, **fields: Any) -> Self:
        """Return a copy with other values for some fields."""
        for name in fields:
            if name not in self._fields:
                raise TypeError(f"a {type(self).__name__} has no field {name!r}")
        own = {"denotation": fields.pop("denotation")} if "denotation" in fields else {}
        if fields:
            own[self._case[0]] = self._lower(self._details(), fields)
        return replaced(self, own)

    def __str__(self) -> str:
        return "?"


class ShapedType(Type):
    """What dense and sparse tensor types share."""

    __slots__ = ()
    _fields = ("dtype", "shape", "denotation", "dim_denotations")

    def __init__(
        self,
        dtype: int | DTypeLike,
        shape: Iterable[Dim] | None = None,
        *,
        denotation: str = "",
        dim_denotations: Iterable[str] = (),
    ) -> None:
        self._build(denotation, dtype=dtype, shape=shape, dim_denotations=dim_denotations)

    @property
    def dtype(self) -> DataType:
        """The type of the elements."""
        return DataType(self._details()._get("elem_type") or 0)

    @property
    def shape(self) -> Shape | None:
        """A size, a symbol or None for each axis; None if the rank is unknown."""
        shape = self._details()._get("shape")
        if shape is None:
            return None
        dims = shape._get("dim")
        # The structure pass counts axes record by record, and merged records add up.
        if not shape._edited and len(dims) > (limit := shape._structure.limits.max_rank):
            raise RANK_LIMIT.error(shape._site(), limit=limit)
        return tuple(map(size_of, dims))

    @property
    def dim_denotations(self) -> tuple[str, ...]:
        """What each axis means, such as `DATA_BATCH`; empty if no axis says."""
        shape = self._details()._get("shape")
        texts = tuple(dim._get("denotation") or "" for dim in shape._get("dim")) if shape else ()
        return texts if any(texts) else ()

    def _lower(self, details: Record, fields: dict[str, Any]) -> Record:
        shape = details._get("shape")
        edits = {}
        if "dtype" in fields:
            edits["elem_type"] = checked(self._case[1], "elem_type", as_data_type(fields["dtype"]))
        if "shape" in fields:
            shape = edits["shape"] = _with_sizes(shape, fields["shape"])
        if "dim_denotations" in fields:
            edits["shape"] = _with_denotations(shape, tuple(fields["dim_denotations"]))
        return details._edit(edits)

    def __str__(self) -> str:
        return f"{self.dtype}{'' if self.shape is None else shape_text(self.shape)}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}, {self.shape})"


def size_of(dim: Record) -> Dim:
    """Read the size of an axis, in either message that has one."""
    size: Dim = dim._get("dim_value")
    return dim._get("dim_param") if size is None else size


def dim_fields(size: Dim) -> dict[str, Dim]:
    """Return the fields that `size_of` reads."""
    fields: dict[str, Dim] = {"dim_value": None, "dim_param": None}
    if size is not None:
        name = "dim_param" if isinstance(size, str) else "dim_value"
        fields[name] = checked("TensorShape.Dimension", name, size)
    return fields


def _with_sizes(shape: Record | None, sizes: Iterable[Dim] | None) -> Record | None:
    """Set the sizes of a shape. If the rank stays, each axis keeps whatever else it says."""
    if sizes is None:
        return None
    if isinstance(sizes, str):
        raise TypeError(f"a shape is a sequence of sizes, not the string {sizes!r}")
    sizes = tuple(sizes)
    shape = shape or plain_record("TensorShape")
    dims = shape._get("dim")
    if len(dims) != len(sizes):
        dims = (plain_record("TensorShape.Dimension"),) * len(sizes)
    dims = tuple(dim._edit(dim_fields(size)) for dim, size in zip(dims, sizes, strict=True))
    return shape._edit({"dim": dims})


def _with_denotations(shape: Record | None, texts: tuple[str, ...]) -> Record | None:
    dims = shape._get("dim") if shape else ()
    if texts and len(texts) != len(dims):
        raise ValueError(f"{len(texts)} denotations do not fit a shape of {len(dims)} axes")
    if shape is None:
        return None
    dims = tuple(
        dim._edit({"denotation": checked("TensorShape.Dimension", "denotation", text) or None})
        for dim, text in zip(dims, texts or [""] * len(dims), strict=True)
    )
    return shape._edit({"dim": dims})


class TensorType(ShapedType):
    """A dense tensor."""

    __slots__ = ()
    _case = ("tensor_type", "Type.Tensor")


class SparseTensorType(ShapedType):
    """A sparse tensor."""

    __slots__ = ()
    _case = ("sparse_tensor_type", "Type.SparseTensor")

    def __str__(self) -> str:
        return f"sparse({super().__str__()})"


class WrapperType(Type):
    """What sequence and optional types share."""

    __slots__ = ()
    _fields = ("elem_type", "denotation")

    def __init__(self, elem_type: Type | None, *, denotation: str = "") -> None:
        self._build(denotation, elem_type=elem_type)

    @property
    def elem_type(self) -> Type | None:
        """The type inside."""
        return stated(self._details()._get("elem_type"))

    def __str__(self) -> str:
        return f"{self._case[0].removesuffix('_type')}({self.elem_type or '?'})"


class SequenceType(WrapperType):
    """A list of values of one type."""

    __slots__ = ()
    _case = ("sequence_type", "Type.Sequence")


class OptionalType(WrapperType):
    """A value that may be absent."""

    __slots__ = ()
    _case = ("optional_type", "Type.Optional")


class MapType(Type):
    """A mapping from integers or strings to values of one type."""

    __slots__ = ()
    _fields = ("key_type", "value_type", "denotation")
    _case = ("map_type", "Type.Map")

    def __init__(
        self, key_type: int | DTypeLike, value_type: Type | None, *, denotation: str = ""
    ) -> None:
        self._build(denotation, key_type=key_type, value_type=value_type)

    @property
    def key_type(self) -> DataType:
        """The type of the keys."""
        return DataType(self._details()._get("key_type") or 0)

    @property
    def value_type(self) -> Type | None:
        """The type of the values."""
        return stated(self._details()._get("value_type"))

    def __str__(self) -> str:
        return f"map({self.key_type}, {self.value_type or '?'})"


class OpaqueType(Type):
    """A type that only some runtime knows."""

    __slots__ = ()
    _fields = ("domain", "name", "denotation")
    _case = ("opaque_type", "Type.Opaque")

    def __init__(self, domain: str, name: str, *, denotation: str = "") -> None:
        self._build(denotation, domain=domain, name=name)

    @property
    def domain(self) -> str:
        """Who defines the type."""
        return self._details()._get("domain") or ""

    @property
    def name(self) -> str:
        """Its name in that domain."""
        return self._details()._get("name") or ""

    def __str__(self) -> str:
        return printable(f"opaque({self.domain}::{self.name})")


def tensor_type(dtype: int, shape: Iterable[Dim] | None) -> TensorType:
    """Do as `TensorType(dtype, shape)`, quickly, for arguments that need no check."""
    dims = None if shape is None else tuple(map(_dimension, shape))
    sizes = None if dims is None else plain_record("TensorShape", dim=dims)
    details = plain_record("Type.Tensor", elem_type=dtype, shape=sizes)
    return _ANY_TENSOR._edit({"tensor_type": details})


@lru_cache(maxsize=1024)
def _dimension(size: Dim) -> Record:
    return plain_record("TensorShape.Dimension", **dim_fields(size))


def stated(type_: Type | None) -> Type | None:
    """Read a type that says nothing as no type."""
    return None if type(type_) is Type and not type_.denotation else type_


_CASES = (TensorType, SequenceType, MapType, OptionalType, SparseTensorType, OpaqueType)


def _class_of(record: Record) -> type[Type]:
    return next((cls for cls in _CASES if record._get(cls._case[0]) is not None), Type)


define("Type", Type, **{cls._case[0]: Member(cls._case[0]) for cls in _CASES})
register("Type", Type, _class_of)
define("Type.Sequence", Record, elem_type=Member("elem_type"))
define("Type.Optional", Record, elem_type=Member("elem_type"))
define("Type.Opaque", Record, domain=Member("domain", ""), name=Member("name", ""))
define(
    "Type.Map",
    Record,
    key_type=Member("key_type", store=as_data_type),
    value_type=Member("value_type"),
)
_ANY_TENSOR = TensorType(DataType.UNDEFINED)
