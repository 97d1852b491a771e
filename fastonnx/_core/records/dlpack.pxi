"""Hands tensors over by DLPack, also those of types that numpy cannot export."""

DLPACK_CPU = (1, 0)

cdef enum:
    IS_COPIED = 2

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


def export_dlpack(tensor, stream, max_version, dl_device, copy):
    """Return a capsule with a copy. The other arguments are those of `__dlpack__`."""
    dtype = tensor.dtype
    if dl_device is not None and tuple(dl_device) != DLPACK_CPU:
        raise BufferError(f"a tensor is in the CPU's memory, and cannot go to device {dl_device}")
    if dtype in STORAGE and dtype.bitwidth < 8:
        raise BufferError(f"DLPack cannot carry {dtype} as numpy lays it out; cast the array")
    # PyTorch ignores DLPack's read-only mark. A copy-on-write mapping would spare the copy, but a
    # write to it could be lost while the guard moves it away from a file that is rewritten.
    if copy is not None and not copy:
        raise BufferError(
            f"{tensor!r} needs a copy, since its consumer may write to it; numpy() gives a view"
        )
    array = tensor.numpy(copy=True)
    # numpy exports the bits as unsigned integers, and the capsule is then given their true type.
    if dtype in TYPE_CODES:
        array = array.view(f"u{array.itemsize}")
    capsule = array.__dlpack__(stream=stream, max_version=max_version)
    if dtype in TYPE_CODES:
        tensor_in(capsule).type_code = TYPE_CODES[dtype]
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        versioned(capsule).flags |= IS_COPIED
    return capsule


cdef DLManagedTensorVersioned* versioned(capsule) except NULL:
    return <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")


cdef DLTensor* tensor_in(capsule) except NULL:
    if PyCapsule_IsValid(capsule, "dltensor"):
        return <DLTensor*>PyCapsule_GetPointer(capsule, "dltensor")
    return &versioned(capsule).tensor
