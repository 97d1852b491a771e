"""Operators on text."""

from __future__ import annotations

from typing import Any

from fastonnx._core.shapes.inferrer import Context
from fastonnx.ops.defaults import one_of
from fastonnx.ops.definitions import op
from fastonnx.ops.numerics import FLOAT32
from fastonnx.ops.operands import broadcast_shape, chosen, ranked, same_shape
from fastonnx.ops.traits import PLAIN

op("RegexFullMatch", PLAIN, half=FLOAT32)(same_shape)
op("StringConcat", PLAIN, half=FLOAT32)(broadcast_shape)


@op("StringSplit", PLAIN, half=FLOAT32)
def _split(c: Context) -> list[tuple[Any, ...]]:
    return [(*c.shape(0), None), c.shape(0)]


@op("StringNormalizer", PLAIN, half=FLOAT32, prose_defaults={"stopwords": one_of(())})
def _normalize(c: Context) -> tuple[Any, ...]:
    chosen(c, "case_change_action", "NONE LOWER UPPER")
    *rows, count = ranked(c, 0, 1, 2)
    rows = [c.equal(size, 1, "{0} must be a single row") for size in rows]
    return (*rows, None if c.attr("stopwords") else count)


@op("TfIdfVectorizer", PLAIN, half=FLOAT32)
def _count_ngrams(c: Context) -> tuple[Any, ...]:
    chosen(c, "mode", "TF IDF TFIDF")
    positions = c.attr("ngram_indexes")
    if not positions or min(positions) < 0:
        raise c.fail("its attribute ngram_indexes must list positions from 0 up")
    return (*ranked(c, 0, 0, 2)[:-1], max(positions) + 1)
