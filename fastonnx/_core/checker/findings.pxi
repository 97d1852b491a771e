"""What one check works from, and what it has found."""

cdef enum:
    MAX_DATA_TYPES = 64

# How far a profile takes a data type.
cdef enum Use:
    REFUSED
    AS_INDEX
    ANYWHERE

cdef struct TypeRule:
    int ir_version  # the first that has the type; 0 for an unknown type
    Use use

cdef enum:
    KEPT = 100
    MAX_CAUSES = 100000  # past so many causes, repeats of further ones are counted too

MAX_KEPT = KEPT


@cython.final
cdef class Findings:
    """The findings of one rule: position and facts of the first, and how many more there are."""

    cdef readonly list kept
    cdef readonly int64_t more

    def __cinit__(self):
        self.kept = []


@cython.final
cdef class Checker:
    """Facts that are text from the model are `bytes`.

    Attributes:
        findings: A `Findings` for each rule that is broken.
        external: Positions of the otherwise sound tensors whose data is in another file.
        padded: Likewise of those whose raw data has bits that must be zero: 6-bit, or bool.
        sparse: Likewise of the sparse tensors that have indices to read.
    """

    cdef Structure structure
    cdef object profile
    cdef int64_t ir_version
    cdef int64_t max_inner_rank
    cdef bint reads_whole_types  # the profile has rules for inner shapes or for denotations
    cdef TypeRule types[<int>MAX_DATA_TYPES]
    cdef set reported
    cdef Block outside
    cdef readonly dict findings
    cdef readonly set external, padded, sparse

    def __cinit__(self, Structure structure not None, profile, dict type_ir_versions):
        cdef TypeRule* rule
        self.structure, self.profile = structure, profile
        self.findings, self.reported, self.outside = {}, set(), Block()
        self.external, self.padded, self.sparse = set(), set(), set()
        rank = profile.max_inner_rank
        self.max_inner_rank = (
            INT64_MAX if rank is None else max(rank, profile.max_interface_rank or 0)
        )
        self.reads_whole_types = rank is not None or "denotations" in profile.refused_features
        accepted, as_index = profile.data_types, profile.index_types
        for dtype, ir_version in type_ir_versions.items():
            rule = &self.types[<int>dtype]
            rule.ir_version = ir_version
            if accepted is None or dtype in accepted:
                rule.use = ANYWHERE
            elif dtype in as_index:
                rule.use = AS_INDEX

    def take_unsupported(self):
        """Hand over the positions of the nodes outside the profile's operators."""
        return memoryview(self.outside.seal()).cast("q")

    cpdef int add(self, str rule, int64_t pos, dict facts=None) except -1:
        cdef Findings found = self.findings.get(rule)
        if found is None:
            found = self.findings[rule] = Findings()
        if len(found.kept) < KEPT:
            found.kept.append((pos, facts or {}))
        else:
            found.more += 1
        return 0

    cpdef int add_once(self, str rule, int64_t pos, dict facts=None) except -1:
        """Add a finding unless an earlier one had the same facts, and so the same cause."""
        cause = (rule, *facts.values()) if facts else rule
        if cause not in self.reported:
            if len(self.reported) < MAX_CAUSES:
                self.reported.add(cause)
            self.add(rule, pos, facts)
        return 0

    cpdef Memory open(self, Payload payload, int64_t pos):
        """Return a tensor's data, or None after noting that a stream has dropped it."""
        try:
            return payload.peek()
        except OnnxError as error:
            if error.code is not Code.PAYLOAD_SKIPPED:
                raise
        self.add_once("payload-skipped", pos)
        return None

    cdef int refuses(self, str feature, int64_t pos) except -1:
        """Tell whether the profile refuses a feature, and if so report its first use."""
        if feature not in self.profile.refused_features:
            return False
        self.add_once("refused-feature", pos, {"feature": feature})
        return True

    cdef int accepts_rank(self, int64_t rank, int64_t pos) except -1:
        """Tell whether the profile takes so many axes inside the model. Report if not."""
        if rank > self.max_inner_rank:
            self.add("refused-inner-rank", pos, {"rank": rank, "limit": self.max_inner_rank})
        return rank <= self.max_inner_rank

    cdef inline bint takes_type(self, uint64_t code, Use use) noexcept:
        """Tell whether there is nothing to report about a data type."""
        return code < MAX_DATA_TYPES and self.types[code].use >= use and (
            0 < self.types[code].ir_version <= self.ir_version
        )

    cdef int accepts_type(self, int code, Use use, int64_t pos) except -1:
        """Tell whether a data type is known and the profile takes it. Report what is wrong."""
        if not 0 < code < MAX_DATA_TYPES or self.types[code].ir_version == 0:
            self.add("unknown-dtype", pos, {"code": code})
            return False
        cdef TypeRule rule = self.types[code]
        if rule.use < use:
            self.add("refused-dtype", pos, {"dtype": DataType(code)})
            return False
        if rule.ir_version > self.ir_version:
            facts = {"dtype": DataType(code), "needed": rule.ir_version, "found": self.ir_version}
            self.add_once("early-dtype", pos, facts)
        return True
