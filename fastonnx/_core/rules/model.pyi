from fastonnx._core.rules.audit import Audit
from fastonnx._core.rules.catalog import Catalog

NO_POSITION: int

def check_model(audit: Audit, catalog: Catalog) -> None: ...
