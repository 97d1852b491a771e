"""Turns what people write in a profile into its one form, or says what is wrong with it."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from typing import Any, TypeVar

from fastonnx._core.schema.domains import canonical_domain, operator_id
from fastonnx._core.schema.dtypes import BY_NUMPY_NAME, STORAGE, DataType
from fastonnx._mappings import ReadOnly
from fastonnx._text import loose, similar
from fastonnx.diagnostics import Code
from fastonnx.limits import DEFAULT_LIMITS, Limits
from fastonnx.ops.schemas import operators, runtime_operators

T = TypeVar("T")

FEATURES = {
    "external_data": "external data",
    "segments": "segmented tensors",
    "sparse_tensors": "sparse tensors",
    "functions": "functions",
    "overloads": "overloads",
    "attribute_references": "attribute references",
    "subgraphs": "subgraphs",
    "graph_lists": "lists of graphs",
    "training_info": "training info",
    "device_configurations": "device configurations",
    "denotations": "denotations of types or axes",
    "aliased_opsets": 'the default opset imported as "ai.onnx"',
    "blank_fields": "an overload or ref_attr_name that is present but empty",
    "stale_external_data": "external_data entries on a tensor whose data is inline",
}
_OPERATOR = re.compile(r"(?:([^\s:]*)::)?([^\W\d]\w*)")
_CUSTOM_OPERATOR = re.compile(r"(?!ai\.onnx::)([^\s:]+)::(\w[\w.:-]*)")
_DOMAINS = dict.fromkeys(["ai.onnx", "onnx", "default"], "")
_DOMAINS |= {domain: domain for domain in ("ai.onnx.ml", "com.microsoft")}
_LIKE_A_TYPO = 0.82  # a likeness to "ai.onnx" that "ai.onxx" has, and "ai.onnx.contrib" lacks
_TYPE_KINDS = ("tensor", "sequence", "map", "optional", "sparse_tensor", "opaque")
_DATA_TYPES = BY_NUMPY_NAME | {dtype.name: dtype for dtype in STORAGE}


def one_of(word: object, known: Collection[str], what: str) -> str:
    """Return the known word that `word` spells, in any case and with `-` or `_`."""
    spellings = {loose(entry): entry for entry in known}
    if loose(str(word)) not in spellings:
        raise ValueError(no_such(word, known, what))
    return spellings[loose(str(word))]


def no_such(word: object, known: Collection[str], what: str) -> str:
    """Say that a word is unknown, and which known one is nearest."""
    (nearest,) = similar(str(word), known, 1, cutoff=0)
    return f"there is no {what} {word!r}; the nearest is {nearest!r}"


def as_code(word: object) -> Code:
    """Return the code that a word names."""
    return Code(one_of(word, [code.value for code in Code], "code"))


def as_operator(word: object) -> str:
    """Return the `operator_id` of the operator that a word names."""
    text = _text(word).strip()
    match = _CUSTOM_OPERATOR.fullmatch(text) or _OPERATOR.fullmatch(text)
    if match is None:
        raise ValueError(f"{word!r} is not an operator such as Relu or com.microsoft::Gelu")
    domain, name = match.groups()
    if domain is None:
        return _standard_operators().get(name.casefold(), name)
    written = operator_id(domain, name)
    standard = _standard_operators().get(name.casefold(), written)
    return standard if standard.casefold() == written.casefold() else written


@cache
def known_operators() -> frozenset[str]:
    """Return the ids of the standard operators, and of onnxruntime's."""
    return frozenset(operator_id(*key) for key in (*operators(), *runtime_operators()))


def _operators(words: object) -> frozenset[str]:
    return frozenset().union(*_set_of(_operators_named)(words))


def _operators_named(word: object) -> frozenset[str]:
    """`domain::*` names the standard operators of a domain, or else onnxruntime's."""
    if not (text := _text(word).strip()).endswith("::*"):
        return frozenset([as_operator(word)])
    domain = canonical_domain(text.removesuffix("::*").lower())
    for table in operators(), runtime_operators():
        if named := frozenset(operator_id(*key) for key in table if key[0] == domain):
            return named
    raise ValueError(f"the operators of {word!r} are not known; name each of them")


def _refused_operators(words: object) -> frozenset[str]:
    """A refusal in the wrong letter case would let its operator pass unnoticed."""
    named = _operators(words)
    spellings = {name.casefold(): name for name in known_operators()} if named else {}
    return frozenset(spellings.get(name.casefold(), name) for name in named)


def doubtful_operators(listed: Iterable[str]) -> list[str]:
    """Word each name of the default domain that is no standard operator."""
    known = _standard_operators().values()
    strangers = sorted({name for name in listed if "::" not in name}.difference(known))
    return [no_such(name, known, "standard operator") for name in strangers]


def doubtful_domains(listed: Iterable[str]) -> list[str]:
    """Word each name that is nearly that of a known domain."""
    return [
        no_such(domain, _DOMAINS, "known domain")
        for domain in sorted(set(listed).difference(_DOMAINS, [""]))
        if similar(domain, _DOMAINS, cutoff=_LIKE_A_TYPO)
    ]


@cache
def _standard_operators() -> dict[str, str]:
    # The default domain comes last, so it wins a name that two domains have.
    keys = sorted(operators(), reverse=True)
    return {name.casefold(): operator_id(domain, name) for domain, name in keys}


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"it takes text, not {value!r}")
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"it takes true or false, not {value!r}")
    return value


def _integer(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not -(1 << 63) <= value < 1 << 63:
        raise ValueError(f"it takes a whole number, not {value!r}")
    return value


def _range(value: object) -> tuple[int, int]:
    ends = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(ends) != 2 or _integer(ends[0]) > _integer(ends[1]):
        raise ValueError(f"it takes [lowest, highest] or one number, not {value!r}")
    return _integer(ends[0]), _integer(ends[1])


def _domain(value: object) -> str:
    """A domain that is spelled otherwise would be one that no model has, and limit nothing."""
    text = _text(value).strip()
    return _DOMAINS.get(re.sub(r"[\s_-]+", ".", text.casefold()), text)


def _opsets(value: object) -> Mapping[str, tuple[int, int]]:
    if not isinstance(value, Mapping):
        raise ValueError(f'it takes a table by domain, such as {{"ai.onnx" = 13}}, not {value!r}')
    return ReadOnly({_domain(key): _range(ends) for key, ends in _table(value).items()})


def _table(value: object) -> dict[str, Any]:
    """Return a mapping's entries. TOML reads an unquoted `com.microsoft` as nested tables."""
    if not isinstance(value, Mapping):
        raise ValueError(f"it takes a table, not {value!r}")
    table: dict[str, Any] = {}
    for key, entry in value.items():
        if isinstance(entry, Mapping):
            table |= {f"{key}.{inner}": leaf for inner, leaf in _table(entry).items()}
        else:
            table[key] = entry
    return table


def as_limits(value: object, base: Limits = DEFAULT_LIMITS) -> Limits:
    """Take `Limits`, or a table of changes to `base`."""
    if isinstance(value, Limits):
        return value
    changes = {one_of(key, vars(base), "limit"): count for key, count in _table(value).items()}
    try:
        return Limits(**vars(base) | changes)
    except TypeError as error:
        raise ValueError(str(error)) from None


def _data_type(value: object) -> DataType:
    if isinstance(value, int) and not isinstance(value, bool) and value in STORAGE:
        return DataType(value)
    return _DATA_TYPES[one_of(value, _DATA_TYPES, "data type")]


def _set_of(entry: Callable[[object], T]) -> Callable[[object], frozenset[T]]:
    def convert(values: object) -> frozenset[T]:
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise ValueError(f"it takes a list, not {values!r}")
        return frozenset(map(entry, values))

    return convert


def _optional(convert: Callable[[object], T]) -> Callable[[object], T | None]:
    return lambda value: None if value is None else convert(value)


CONVERTERS: dict[str, Callable[[object], object]] = {
    "name": _text,
    "limits": as_limits,
    "ir_versions": _optional(_range),
    "opsets": _opsets,
    "required_opsets": _set_of(_domain),
    "operators": _optional(_operators),
    "refused_operators": _refused_operators,
    "data_types": _optional(_set_of(_data_type)),
    "index_types": _set_of(_data_type),
    "refused_features": _set_of(lambda word: one_of(word, FEATURES, "feature")),
    "interface_types": _optional(_set_of(lambda word: one_of(word, _TYPE_KINDS, "kind of type"))),
    "max_interface_rank": _optional(_integer),
    "interface_dims": _optional(_range),
    "max_inner_rank": _optional(_integer),
    "check_raw_bools": _flag,
    "full_check": _flag,
    "static_shapes": _flag,
    "finite_weights": _flag,
    "max_total_bytes": _optional(_integer),
    "errors": _set_of(as_code),
    "ignore": _set_of(as_code),
}
