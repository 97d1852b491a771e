"""What the passes of one `simplify` remember from round to round."""

from fastonnx.model.model import Model
from fastonnx.rewriting.inlining import inline_budget
from fastonnx.transforms.simplifying.fold_budget import FoldBudget


class PassState:
    """The budgets of the passes, and what they have learnt of the weights.

    Attributes:
        inline_budget: How many more nodes inlining may make.
        generated: Folded values that derive from no weight.
        digests: Of the pieces of weights that have been compared, by offset and then by value.
        distinct: Weights of which no two are equal.
        untied: Weights for which a transpose has been looked for.
    """

    def __init__(self, model: Model, node_count: int, max_constant_bytes: int) -> None:
        self.max_constant_bytes = max_constant_bytes
        self.fold_budget = FoldBudget(model, node_count, max_constant_bytes)
        self.inline_budget = inline_budget(node_count)
        self.generated: set[int] = set()
        self.digests: dict[int, dict[int, bytes | None]] = {}
        self.distinct: set[int] = set()
        self.untied: set[int] = set()
