from fastonnx._core.records.record cimport Record


cdef class Member:
    cdef readonly str wire_name
    cdef object default
    cdef bint explicit
    cdef object load
    cdef object store

    cdef object read(self, Record record)
    cdef object lower(self, int message, str name, object value)


cpdef Record replaced(Record record, dict fields)
cpdef build(Record record, str message, dict fields)
cpdef object checked(str message, str wire_name, object value)
cdef object check_value(int message, unsigned number, str name, object value)
