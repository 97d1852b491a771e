"""Finds the field path of a position. Nothing tracks paths until a diagnostic needs one."""


@cython.final
cdef class Level:
    """A message that the walk is inside."""

    cdef int message
    cdef int64_t pos, end
    cdef int64_t counts[MAX_FIELDS]
    cdef str step, name
    cdef dict merged  # field number -> the Level of that singular message's last record


def locate(Structure structure not None, positions):
    """Return the `Site` of each position, in one walk of the structure.

    A site is the innermost field that holds the position, from its tag on. The structure may
    be cut short or damaged from the last position on.
    """
    cdef Level level = enter(structure, structure.root, 0, structure.size, "")
    cdef list levels = [level]
    cdef int number
    for number in range(MAX_FIELDS):
        level.counts[number] = structure.first_index
    sites = {}
    for pos in sorted(set(positions)):
        while len(levels) > 1 and (<Level>levels[-1]).end <= pos:
            levels.pop()
        leaf = descend(structure, levels, pos)
        name = ""
        steps = [structure.root_path] if structure.root_path else []
        for level in levels[1:]:
            steps.append(level.step)
            name = level.name or name
        if leaf:
            steps.append(leaf)
        sites[pos] = Site(structure.name, ".".join(steps), structure.offset(pos), name)
    return [sites[pos] for pos in positions]


cdef str descend(Structure structure, list levels, int64_t target):
    """Enter the messages around `target`. Return the step to a scalar there, if there is one."""
    cdef Level level = levels[-1], child
    cdef Field field
    cdef const Spec* spec
    cdef int64_t end
    while level.pos <= target:
        end = min(level.end, structure.size)
        if read_header(structure.data, level.pos, end, &field) != HEADER_OK:
            break
        if field.wire_type == GROUP_START:
            field.end = skip_group(structure.data, field.end, end)
        spec = spec_of(level.message, &field)
        if spec == NULL or spec.kind != MESSAGE:
            if field.end > target:
                return step_to(level, &field, spec)
        elif field.end > target or not spec.repeated:
            child = enter(
                structure, spec.child, field.start, min(field.end, level.end),
                step_to(level, &field, spec),
            )
            if not spec.repeated:
                continue_counts(structure, level, child, field.number)
            if field.end > target:
                level.pos = field.end
                level.counts[field.number] += 1
                levels.append(child)
                level = child
                continue
        if spec != NULL:
            level.counts[field.number] += 1
        level.pos = field.end
    return ""


cdef Level enter(Structure structure, int message, int64_t start, int64_t end, str step):
    cdef Level level = Level.__new__(Level)
    level.message, level.pos, level.end, level.step = message, start, end, step
    cdef Reader reader = reader_over(structure.data, start, min(end, structure.size))
    cdef Field field
    cdef unsigned name_number = 0
    # A graph's or an attribute's name says less than that of the node around it.
    if message != GRAPH and message != ATTRIBUTE:
        name_number = FIELD_NUMBERS[message].get("name", 0)
    while name_number and next_field(&reader, &field):
        if field.number == name_number and is_padded(&field):
            break  # the damage that is being located
        if field.number == name_number and field.wire_type == DELIMITED:
            level.name = structure.text(field.start, field.end)
    return level


cdef continue_counts(Structure structure, Level parent, Level child, int number):
    """Number the child's lists on from the earlier records that it merges with."""
    cdef Level earlier
    cdef Reader rest
    cdef Field field
    if parent.merged is None:
        parent.merged = {}
    earlier = parent.merged.get(number)
    if earlier is not None:
        memcpy(child.counts, earlier.counts, sizeof(child.counts))
        rest = reader_over(structure.data, earlier.pos, earlier.end)
        while next_field(&rest, &field):
            if spec_of(child.message, &field) != NULL:
                child.counts[field.number] += 1
    parent.merged[number] = child


cdef str step_to(Level level, const Field* field, const Spec* spec):
    name = FIELD_NAMES[level.message].get(field.number) or f"#{field.number}"
    if spec != NULL and spec.repeated and spec.wire_type == DELIMITED:
        return f"{name}[{level.counts[field.number]}]"
    return name
