"""Operators on text."""

from __future__ import annotations

from typing import Any

from fastonnx._core.shapes.families.elementwise import broadcast_shape, same_shape
from fastonnx._core.shapes.families.operands import chosen, ranked
from fastonnx._core.shapes.families.registry import rule
from fastonnx._core.shapes.walk import Context

rule("RegexFullMatch")(same_shape)
rule("StringConcat")(broadcast_shape)


@rule("StringSplit")
def _split(c: Context) -> list[tuple[Any, ...]]:
    return [(*c.shape(0), None), c.shape(0)]


@rule("StringNormalizer")
def _normalize(c: Context) -> tuple[Any, ...]:
    chosen(c, "case_change_action", "NONE LOWER UPPER")
    *rows, count = ranked(c, 0, 1, 2)
    rows = [c.equal(size, 1, "{0} must be a single row") for size in rows]
    return (*rows, None if c.attr("stopwords") else count)


@rule("TfIdfVectorizer")
def _count_ngrams(c: Context) -> tuple[Any, ...]:
    chosen(c, "mode", "TF IDF TFIDF")
    positions = c.attr("ngram_indexes")
    if not positions or min(positions) < 0:
        raise c.fail("its attribute ngram_indexes must list positions from 0 up")
    return (*ranked(c, 0, 0, 2)[:-1], max(positions) + 1)
