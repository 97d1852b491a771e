"""Hands arrays over by DLPack, also those of types that numpy cannot export."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from fastonnx._core.schema.dtypes import DataType

# The leading members of dlpack.h's structs.
cdef struct DLTensor:
    void* data
    int32_t device[2]
    int32_t ndim
    uint8_t type_code

cdef struct DLManagedTensorVersioned:
    uint32_t version[2]
    void* manager_context
    void* deleter
    uint64_t flags
    DLTensor tensor

cdef dict TYPE_CODES = {
    DataType.BFLOAT16: 4,
    DataType.FLOAT8E4M3FN: 10,
    DataType.FLOAT8E4M3FNUZ: 11,
    DataType.FLOAT8E5M2: 12,
    DataType.FLOAT8E5M2FNUZ: 13,
    DataType.FLOAT8E8M0: 14,
}


def export(array, dtype, **options):
    """Return the capsule of an array. `options` are those of `__dlpack__`."""
    if dtype.bitwidth < 8:
        raise BufferError(f"DLPack cannot carry {dtype} as numpy lays it out; cast the array")
    if dtype not in TYPE_CODES:
        return array.__dlpack__(**options)
    # numpy exports the bits as unsigned integers, and the capsule is then given their true type.
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    tensor_in(capsule).type_code = TYPE_CODES[dtype]
    return capsule


cdef DLTensor* tensor_in(capsule) except NULL:
    if PyCapsule_IsValid(capsule, "dltensor"):
        return <DLTensor*>PyCapsule_GetPointer(capsule, "dltensor")
    return &(<DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")).tensor
