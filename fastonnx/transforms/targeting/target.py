"""What a profile asks of each node, and the versions that it leaves to choose from."""

from fastonnx._core.graph.bodies import all_operators
from fastonnx._core.graph.index import Index, Operator
from fastonnx._core.schema.domains import canonical_opsets
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.inferrer import Fact
from fastonnx.analysis.checking.checking import in_force
from fastonnx.analysis.checking.profile import Profile
from fastonnx.analysis.checking.shapes import breaches
from fastonnx.diagnostics import Code
from fastonnx.io.writing.ir_versions import ir_version_for_opsets
from fastonnx.model.model import Model
from fastonnx.ops.schemas import find_runtime_schema, find_schema
from fastonnx.ops.versions import LATEST_IR_VERSION, LATEST_OPSETS
from fastonnx.rewriting.rewriter import Rewriter

_DEFAULT_OPSET = 17  # for a model that has only the operators of a runtime


class Target:
    """A profile, without the rules whose findings it ignores."""

    def __init__(self, profile: Profile) -> None:
        profile = in_force(profile)
        if Code.UNSUPPORTED_OP in profile.ignore:
            profile = profile.replace(operators=None, refused_operators=())
        if Code.UNKNOWN_OPSET in profile.ignore:
            profile = profile.replace(opsets={})
        self.profile = profile
        self.judges_values = profile.data_types is not None or profile.max_inner_rank is not None
        self.narrows_integers = self.takes(DataType.INT32) and not self.takes(DataType.INT64)
        self._reasons: dict[tuple[Operator, int], str | None] = {}
        self._breaches: dict[Fact, str | None] = {}

    def takes(self, dtype: DataType) -> bool:
        """Return whether a type may be anywhere, and not only in shapes and axes."""
        return self.profile.data_types is None or dtype in self.profile.data_types

    def takes_operator(self, operator_id: str) -> bool:
        """Return whether the profile's lists let an operator pass."""
        listed, refused = self.profile.operators, self.profile.refused_operators
        return operator_id not in refused and (listed is None or operator_id in listed)

    def opset_range(self, domain: str) -> tuple[int, int]:
        """Return the versions to choose from. If none are stated, the IR version limits them."""
        if domain in self.profile.opsets:
            low, high = self.profile.opsets[domain]
            return low, max(low, min(high, LATEST_OPSETS.get(domain, high)))
        highest_ir = (self.profile.ir_versions or (0, LATEST_IR_VERSION))[1]
        if domain not in LATEST_OPSETS or highest_ir >= LATEST_IR_VERSION:
            return 0, 1 << 63
        versions = range(1, LATEST_OPSETS[domain] + 1)
        fitting = (v for v in versions if ir_version_for_opsets({domain: v}) <= highest_ir)
        return 1, max(fitting, default=1)

    def nearest_opsets(self, model: Model) -> dict[str, int]:
        """Return, for each domain that the model imports, the nearest version that is taken."""
        opsets = {"": _DEFAULT_OPSET}
        for imports in *(function.opsets for function in model.functions), model.opsets:
            opsets |= canonical_opsets(imports)
        ranges = {domain: self.opset_range(domain) for domain in opsets}
        return {d: max(ranges[d][0], min(version, ranges[d][1])) for d, version in opsets.items()}

    def refused_in(self, index: Index, opset: int) -> set[str]:
        """Return the operators of a model that must go."""
        return {operator.id for operator in all_operators(index) if self._against(operator, opset)}

    def objection(self, rewriter: Rewriter, node: int) -> str | None:
        """Say why a node cannot stay as it is, if it cannot."""
        editor = rewriter.editor
        key = editor.operator(node), editor.main.opsets.get("", 0)
        if key not in self._reasons:
            self._reasons[key] = self._against(*key)
        if reason := self._reasons[key]:
            return reason
        if editor.subgraphs(node) and "subgraphs" in self.profile.refused_features:
            return "the profile takes no subgraphs"
        for value in (*editor.inputs(node), *editor.outputs(node)) if self.judges_values else ():
            if (fact := rewriter.fact(value)) not in self._breaches:
                self._breaches[fact] = self._breach(fact)
            if reason := self._breaches[fact]:
                return reason
        return None

    def _against(self, operator: Operator, opset: int) -> str | None:
        profile = self.profile
        if operator.callee is not None and operator.id not in profile.refused_operators:
            return "it cannot be inlined" if "functions" in profile.refused_features else None
        if not self.takes_operator(operator.id):
            return "the profile does not take this operator"
        if operator.domain or Code.UNKNOWN_OP in profile.ignore:
            return None
        identity = "", operator.op_type, opset
        is_private = find_runtime_schema(*identity) and not find_schema(*identity)
        return f"only onnxruntime has it at opset {opset}" if is_private else None

    def _breach(self, fact: Fact) -> str | None:
        for _, kind, amount in breaches(self.profile, fact):
            if kind == "rank":
                return f"the profile takes no tensor of {amount} axes"
            if amount != DataType.INT64 or not self.narrows_integers:  # it is narrowed later on
                return f"the profile does not take {amount}"
        return None
