"""The opsets that a model or a function imports."""

cdef struct Import:
    int64_t version
    int64_t model_version  # what the model, or else the first function, imports
    PyObject* domain  # the catalog's Domain; NULL if it is custom, or the version is none


cdef Name canonical(Name domain) noexcept:
    """Return an empty name for both spellings of the default domain."""
    return Name(domain.data, 0) if same(domain, name_of(b"ai.onnx")) else domain


@cython.final
cdef class Opsets:
    cdef Checker checker
    cdef Catalog catalog
    cdef dict model_versions  # by Domain; shared with the functions' Opsets
    cdef Symbols domains
    cdef list names  # the bytes that `domains` points into
    cdef Block imports
    cdef int64_t default  # the symbol of the default domain, or -1
    cdef int64_t alias_pos  # of the default domain's import if that says "ai.onnx", or -1
    cdef bint none_reported  # that there is no import at all
    cdef set reported  # the domains whose lack has been

    def __cinit__(self, Checker checker, Catalog catalog, dict model_versions):
        self.checker, self.catalog, self.model_versions = checker, catalog, model_versions
        self.domains, self.imports, self.reported = Symbols(), Block(), set()
        self.default = self.alias_pos = -1

    cdef int read(self, Entries entries, bint of_model) except -1:
        """Of two imports of a domain the last counts, but `ai.onnx` never beats `""`.

        onnxruntime does go by a last `ai.onnx`, so its version is judged too.
        """
        cdef Reader entry
        cdef Field field
        cdef Name written
        cdef dict last = {}, counted = {}  # by domain: the version and the position
        while next_entry(&entries, &entry):
            written, pos = string_of(entry, OPERATOR_SET_ID_DOMAIN), position(entry)
            domain = spelled(canonical(written))
            stated = find_last(entry, OPERATOR_SET_ID, OPERATOR_SET_ID_VERSION, &field)
            version = <int64_t>field.value if stated else 0
            if domain in last:
                self.checker.add("duplicate-opset", pos, {"domain": spelled(written)})
            last[domain] = version, pos
            if not domain:
                if written.size:
                    self.checker.refuses("aliased_opsets", pos)
                    if domain in counted and self.alias_pos < 0:
                        continue
                self.alias_pos = pos if written.size else -1
            counted[domain] = version, pos
        self.names = list(counted)
        for domain in self.names:
            version, pos = counted[domain]
            self.judge(domain, version, pos)
            self.add(name_of(domain), version, of_model)
            if last[domain][0] != version:
                self.judge(domain, last[domain][0], last[domain][1])
        return 0

    cdef int add(self, Name domain, int64_t version, bint of_model) except -1:
        cdef int64_t symbol = self.domains.intern(domain)
        cdef Import added = Import(version, version, NULL)
        standard = self.catalog.domains.get(spelled(domain))
        if standard is not None and version >= 1:
            if of_model:
                self.model_versions[standard] = version
            added.domain = <PyObject*>standard
            added.model_version = self.model_versions.setdefault(standard, version)
        self.imports.append(&added, sizeof(Import))
        if domain.size == 0:
            self.default = symbol
        return 0

    cdef int judge(self, bytes domain, int64_t version, int64_t pos) except -1:
        cdef Domain standard = self.catalog.domains.get(domain)
        accepted = self.checker.profile.opsets.get(domain.decode("utf-8", "surrogateescape"))
        facts = {"domain": domain or b"ai.onnx", "version": version}
        if accepted is not None and not accepted[0] <= version <= accepted[1]:
            low, high = accepted
            self.checker.add_once("refused-opset", pos, facts | {"low": low, "high": high})
        elif not (0 if standard is None else 1) <= version <= INT32_MAX:
            self.checker.add_once("bad-opset", pos, facts)
        elif standard is not None and version > standard.latest:
            self.checker.add_once("new-opset", pos, facts | {"latest": standard.latest})
        return 0

    cdef inline const Import* find(self, Name domain) noexcept:
        cdef int64_t symbol = self.domains.find(domain) if domain.size else self.default
        return <Import*>self.imports.data + symbol if symbol >= 0 else NULL

    cdef int excuses(self, Name domain) except -1:
        """Tell whether the lack of a domain's import has been reported already."""
        return self.none_reported or spelled(domain) in self.reported
