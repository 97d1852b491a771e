"""What one consumer of models accepts."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from typing import Any, TypeVar

from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import printable
from fastonnx.analysis.checking.settings import (
    CONVERTERS,
    as_limits,
    doubtful_domains,
    doubtful_operators,
    no_such,
    one_of,
)
from fastonnx.io.reading.sources import local
from fastonnx.limits import DEFAULT_LIMITS, Limits

_T = TypeVar("_T")

BUILT_IN = ("onnx", "standard", "embedded", "verification")


def _naming_the_nearest_key(cls: type[_T]) -> type[_T]:
    generated = cls.__init__

    @wraps(generated)
    def init(self: _T, *arguments: Any, **fields: Any) -> None:
        for key in fields:
            if key not in CONVERTERS:
                raise TypeError(no_such(key, CONVERTERS, "key"))
        generated(self, *arguments, **fields)

    cls.__init__ = init  # type: ignore[assignment, method-assign]
    return cls


@_naming_the_nearest_key
@dataclass(frozen=True, kw_only=True)
class Profile:
    """What a consumer accepts, within the specification. None accepts anything.

    Ranges include both ends. Lists become frozensets, and names take their usual spelling.

    Attributes:
        name: What findings call the profile.
        limits: What to refuse while reading.
        ir_versions: The range of IR versions.
        opsets: A range for each of some domains. Other domains may have any version.
        required_opsets: The domains that a model must import.
        operators: Such as `Relu` and `com.microsoft::Gelu`. Any other is an `unsupported-op`
            warning, and its nodes are in `Report.unsupported_nodes`. `ai.onnx::*` stands for all
            that are known in a domain.
        refused_operators: Those that are unsupported even if `operators` has them, or is None.
        data_types: The element types of tensors and values.
        index_types: Further types for stored tensors of rank 0 or 1, such as shapes and axes.
        refused_features: Among `external_data`, `segments`, `sparse_tensors`, `functions`,
            `overloads`, `attribute_references`, `subgraphs`, `graph_lists`, `training_info`,
            `device_configurations`, `denotations`, `aliased_opsets`, `blank_fields` and
            `stale_external_data`.
        interface_types: What the model's inputs and outputs may be: `tensor`, `sequence`, `map`,
            `optional`, `sparse_tensor` or `opaque`.
        max_interface_rank: Their most axes.
        interface_dims: The range of their fixed sizes.
        max_inner_rank: The most axes of a stored tensor, and of any other value. A
            larger `max_interface_rank` raises it.
        check_raw_bools: Whether to read inline raw bools, and refuse any but 0 and 1.
        full_check: Whether to infer types and shapes, as `check(full=True)` does.
        static_shapes: Whether every value must have a fixed shape. It implies `full_check`.
        finite_weights: Whether to read the floating-point weights, and refuse NaN and infinity.
        max_total_bytes: The most bytes of the model together with its external data.
        errors: The codes whose warnings are errors.
        ignore: The codes to leave out. A file that cannot be read fails all the same.

    Raises:
        ValueError: A setting is not understood. The message names the nearest right word.
        TypeError: A keyword is not one of these. The message names the nearest.
    """

    name: str = "custom"
    limits: Limits = DEFAULT_LIMITS
    ir_versions: tuple[int, int] | None = None
    opsets: Mapping[str, tuple[int, int]] = field(default_factory=dict, hash=False)
    required_opsets: Collection[str] = ()
    operators: Collection[str] | None = None
    data_types: Collection[DataType | str] | None = None
    index_types: Collection[DataType | str] = ()
    refused_features: Collection[str] = ()
    interface_types: Collection[str] | None = None
    max_interface_rank: int | None = None
    interface_dims: tuple[int, int] | None = None
    check_raw_bools: bool = False
    errors: Collection[str] = ()
    ignore: Collection[str] = ()
    max_inner_rank: int | None = None
    full_check: bool = False
    static_shapes: bool = False
    finite_weights: bool = False
    max_total_bytes: int | None = None
    refused_operators: Collection[str] = ()

    def __post_init__(self) -> None:
        for key, convert in CONVERTERS.items():
            with _blaming(key):
                object.__setattr__(self, key, convert(getattr(self, key)))

    @staticmethod
    def load(source: str | os.PathLike[str]) -> Profile:
        """Return the built-in profile of that name, or the one in a TOML file."""
        return _load(source, "", [])

    def replace(self, **fields: Any) -> Profile:
        """Return a copy with other values for some fields."""
        return Profile(**vars(self) | {one_of(k, CONVERTERS, "key"): v for k, v in fields.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Profile, **vars(self)), ()


def doubts(profile: Profile) -> list[str]:
    """Word each name that may be mistyped. Runtimes do add operators and domains of their own."""
    operators = [*(profile.operators or ()), *profile.refused_operators]
    domains = [*profile.opsets, *profile.required_opsets]
    return doubtful_operators(operators) + doubtful_domains(domains)


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{printable(place)}: {error}") from None


def load_with_files(source: str) -> tuple[Profile, list[str]]:
    """Return a profile, and the paths of its file and of those that it extends."""
    files: list[str] = []
    return _load(source, "", files), files


def _load(source: str | os.PathLike[str], folder: str, extending: list[str]) -> Profile:
    if isinstance(source, str) and source in BUILT_IN:
        return _built_in(source)
    path = os.path.join(folder, local(os.fspath(source)))
    if isinstance(source, str) and source.strip().isidentifier() and not os.path.isfile(path):
        path = f"{path}.toml"
        if source.strip().lower() in BUILT_IN or not os.path.isfile(path):
            return _built_in(one_of(source, BUILT_IN, "built-in profile"))
    return _read(path, extending)


@cache
def _built_in(name: str) -> Profile:
    if name == "onnx":  # the specification and nothing more, which needs no TOML parser
        return Profile(name=name)
    return _read(os.path.join(os.path.dirname(__file__), "profiles", f"{name}.toml"), [])


def _read(path: str, extending: list[str]) -> Profile:
    import tomllib

    with _blaming(path), open(path, encoding="utf-8-sig") as file:
        if os.path.realpath(path) in map(os.path.realpath, extending):
            raise ValueError("the profile extends itself")
        extending.append(path)
        try:
            written = tomllib.loads(file.read())
        except UnicodeDecodeError:
            raise ValueError("the file is not UTF-8; save it as UTF-8") from None
        if not written:
            raise ValueError("the file is empty, and would accept any valid model")
        table = {one_of(key, [*CONVERTERS, "extends"], "key"): v for key, v in written.items()}
        if len(table) < len(written):
            raise ValueError("a key is given twice, in different spellings")
        base = Profile()
        if "extends" in table:
            base = _load(str(table.pop("extends")), os.path.dirname(path), extending)
        table.setdefault("name", os.path.splitext(os.path.basename(path))[0])
        return _extended(base, table)


def _extended(base: Profile, table: dict[str, Any]) -> Profile:
    """A key replaces the base's, but `errors` and `refused_operators` add, and tables merge."""
    for key in ("limits", "opsets"):
        inner = table.get(key)
        if isinstance(inner, dict) and (strays := sorted(inner.keys() & CONVERTERS.keys())):
            raise ValueError(f"{strays[0]} is inside [{key}]; move it above the first table")
    with _blaming("limits"):
        table["limits"] = as_limits(table.get("limits", {}), base.limits)
    table["opsets"] = {**base.opsets, **Profile(opsets=table.get("opsets", {})).opsets}
    for key in ("errors", "refused_operators"):
        table[key] = [*getattr(base, key), *getattr(Profile(**{key: table.get(key, ())}), key)]
    return base.replace(**table)
