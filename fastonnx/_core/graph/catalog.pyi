from collections.abc import Callable, Collection
from typing import Any, Self, final

@final
class Catalog:
    def __new__(
        cls,
        latest_ir_version: int,
        latest_opsets: dict[str, int],
        operators: Collection[tuple[str, str]],
        find_schema: Callable[[str, str, int], Any],
    ) -> Self: ...
