"""The known IR versions and opsets, and the IR version that each opset and data type needs."""

import json
import os

from fastonnx._core.schema.domains import canonical_domain
from fastonnx._core.schema.dtypes import DataType

with open(os.path.join(os.path.dirname(__file__), "versions.json"), "rb") as _file:
    _TABLE = json.load(_file)

LATEST_IR_VERSION: int = _TABLE["ir_version"]
LATEST_OPSETS: dict[str, int] = {domain: len(irs) for domain, irs in _TABLE["opsets"].items()}
"""By standard domain. Each starts at 1."""
DATA_TYPE_IR_VERSIONS: dict[DataType, int] = {
    DataType[name]: ir_version for name, ir_version in _TABLE["data_types"].items()
}


def opset_ir_version(domain: str, version: int) -> int | None:
    """Return the IR version that an opset was released with, or None for an unknown opset."""
    ir_versions: list[int] = _TABLE["opsets"].get(canonical_domain(domain), [])
    return ir_versions[version - 1] if 1 <= version <= len(ir_versions) else None
