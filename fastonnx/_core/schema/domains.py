"""Spells domains and operators one way. The default domain is both `""` and `"ai.onnx"`."""

from collections.abc import Mapping


def canonical_domain(domain: str) -> str:
    """Return `""` for both spellings of the default domain."""
    return "" if domain == "ai.onnx" else domain


def canonical_opsets(opsets: Mapping[str, int]) -> dict[str, int]:
    """Return versions by canonical domain."""
    return {canonical_domain(domain): version for domain, version in opsets.items()}


def operator_id(domain: str, op_type: str) -> str:
    """Return `Op` for an operator of the default domain, and `domain::Op` for any other."""
    return f"{domain}::{op_type}" if canonical_domain(domain) else op_type
