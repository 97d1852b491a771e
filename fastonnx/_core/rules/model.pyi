from fastonnx._core.graph.catalog import Catalog
from fastonnx._core.rules.audit import Audit

NO_POSITION: int

def check_model(audit: Audit, catalog: Catalog) -> None: ...
