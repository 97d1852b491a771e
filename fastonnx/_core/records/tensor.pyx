"""The tensor record: which of its fields holds the data, and how to get at it."""

from cpython.object cimport PyTypeObject
from libc.stdint cimport int32_t

from fastonnx._core.structure.structure cimport FEW_AXES, nearest_runs
from fastonnx._core.memory.buffers cimport Source
from fastonnx._core.records.arrays cimport array_spec, element_count, raw_layout
from fastonnx._core.records.tensor_header cimport TensorHead, read_head
from fastonnx._core.records.members cimport Member, build, checked, replaced
from fastonnx._core.schema.fields cimport (
    STRING_STRING_ENTRY_KEY, STRING_STRING_ENTRY_VALUE, TENSOR, TENSOR_DATA_LOCATION,
    TENSOR_DATA_TYPE, TENSOR_DIMS, TENSOR_EXTERNAL_DATA, TENSOR_NAME, TENSOR_RAW_DATA,
    TENSOR_SEGMENT,
)
from fastonnx._core.schema.table cimport FIELD_NUMBERS

from math import prod

from fastonnx import _faults
from fastonnx._core.records import segments as segmenting
from fastonnx._core.records.arrays import DLPACK_CPU, export_dlpack
from fastonnx._core.records.onnx_name_hints import missing
from fastonnx._core.records.members import define, pairs
from fastonnx._core.records.places import ExternalData, Segment, parse_byte_count
from fastonnx._core.records.snapshots import snapshot
from fastonnx._core.schema.dtypes import STORAGE, DataType, as_data_type
from fastonnx._text import quote
from fastonnx.diagnostics import OnnxError

cdef tuple DATA_TYPES = tuple(DataType)
cdef object STRING = DataType.STRING
cdef tuple TYPED_FIELDS = tuple({storage.typed_field: 0 for storage in STORAGE.values()})
# The edits that clear every way to hold data.
cdef dict NO_DATA = dict.fromkeys(TYPED_FIELDS + ("external_data",), ()) | {
    "raw_data": None, "data_location": None
}


cdef class Tensor(Record):
    """A named, typed and shaped place in a buffer. Its data is read only when asked for."""

    doc_string = Member("doc_string", "")
    metadata = pairs("metadata_props")

    def __init__(self, array, name="", *, doc_string="", metadata=None):
        """Hold an array, or a copy if it is writable. `from_numpy` shares one."""
        self._hold(snapshot(array), name, doc_string, metadata)

    def _hold(self, array, name, doc_string, metadata):
        import numpy as np

        array = np.asarray(array)
        dtype = DataType.from_numpy(array.dtype)
        fields = {"name": name, "dtype": dtype, "shape": array.shape}
        build(self, "Tensor", fields | {"doc_string": doc_string, "metadata": metadata})
        if dtype is STRING:
            self.edits["string_data"] = checked("Tensor", "string_data", array.ravel().tolist())
        else:
            self.edits["raw_data"] = Payload.of(raw_layout(array, dtype))

    @staticmethod
    def from_numpy(array, name=""):
        """Hold an array. One that is row-major and little-endian is not copied."""
        tensor = Tensor.__new__(Tensor)
        tensor._hold(array, name, "", None)
        return tensor

    @staticmethod
    def from_bytes(data, dtype, shape, name=""):
        """Hold data that already has the raw layout, without copying it."""
        return Tensor._from_payload(Payload.of(data), dtype, shape, name)

    @staticmethod
    def _from_payload(Payload payload not None, dtype, shape, name):
        """Do the same for a place, which is not read."""
        cdef Tensor tensor = described(dtype, shape, name)
        tensor.spec().require_bytes(payload.length, "the data")
        return tensor._with_payload(payload)

    @staticmethod
    def lazy(compute, dtype, shape, name=""):
        """Hold what `compute()` returns: an array or a tensor. Each read calls it anew."""
        cdef Tensor tensor = described(dtype, shape, name)
        source = Computed(compute, tensor.dtype, tensor.shape, name)
        return tensor._with_payload(Payload(source, 0, tensor.nbytes))

    def replace(self, **fields):
        """Return a copy with other values for some fields. The stored bytes stay the same."""
        return replaced(self, fields)

    def segments(self, max_bytes):
        """Cut the tensor into records with `segment` set and up to `max_bytes` of data each."""
        if self.dtype is STRING:
            strings = self._get("string_data")
            spec = self.spec()
            spec.require(spec.count, len(strings), "entries", "string_data")
            return segmenting.cut_strings(self, strings, max_bytes)
        payload = self._payload()
        if isinstance(payload.source, Computed):  # once, rather than for each segment
            payload = Payload.of(payload.open())
        return segmenting.cut_payload(self, payload, max_bytes)

    @staticmethod
    def join(segments):
        """Put segments together, in any order. Gaps and overlaps are refused."""
        return segmenting.join(segments)

    def _with_payload(self, Payload payload):
        """Return a copy whose only data is this raw_data, or that has none."""
        return self._edit(NO_DATA | {"raw_data": payload})

    def __getattr__(self, name):
        raise missing(self, "Tensor", name)

    def __repr__(self):
        return f"Tensor({self.name!r}, {self.dtype}, {self.shape})"

    cdef int decode(self) except -1:
        if self._name is not None:
            return 0
        cdef TensorHead head
        cdef int32_t code
        shape = None
        if self.edits is None and self.structure is not None:
            read_head(self.reader(), &head)
            code, self.is_external, self.is_segment = head.dtype, head.external, head.segmented
            name = self.structure.text(head.name.start, head.name.end)
            if head.raw.start >= 0:
                self.raw = self.structure.payload(head.raw.start, head.raw.end)
            if head.rank <= FEW_AXES:
                shape = self.structure.shared_shape(head.dims, head.rank)
        else:
            code = self.field(TENSOR_DATA_TYPE) or 0
            name = self.field(TENSOR_NAME) or ""
            self.raw = self.field(TENSOR_RAW_DATA)
            self.is_external = bool(self.field(TENSOR_DATA_LOCATION))
            self.is_segment = self.field(TENSOR_SEGMENT) is not None
        self._dtype = DATA_TYPES[code] if 0 <= code < len(DATA_TYPES) else DataType(code)
        self._shape = self.field(TENSOR_DIMS) if shape is None else shape
        # The structure pass counts axes record by record, and merged records add up.
        if self.more_spans is not None and len(self._shape) > self.structure.limits.max_rank:
            raise _faults.RANK_LIMIT.error(self._site(), limit=self.structure.limits.max_rank)
        self._name = name
        return 0

    @property
    def name(self):
        self.decode()
        return self._name

    @property
    def dtype(self):
        self.decode()
        return self._dtype

    @property
    def shape(self):
        self.decode()
        return self._shape

    @property
    def size(self):
        """The number of elements."""
        self.decode()
        cdef int64_t count = element_count(self._shape)
        return count if count >= 0 else prod(self._shape)

    cpdef object _stored_count(self):
        """The number of elements in this record, which may be a segment."""
        segment = self.segment
        return max(self.size if segment is None else segment.end - segment.begin, 0)

    @property
    def nbytes(self):
        """The size in the raw layout. For strings and unknown types, the bytes stored."""
        cdef Payload run
        self.decode()
        if self._dtype is STRING:
            return len("".join(self._get("string_data")).encode("utf-8", "surrogateescape"))
        if self._dtype in STORAGE:
            return (self._stored_count() * STORAGE[self._dtype].bits + 7) // 8
        if self.is_external:
            return self.external.length
        if self.raw is not None:
            return self.raw.length
        numeric = [name for name in TYPED_FIELDS if name != "string_data"]
        return sum([run.length for name in numeric for run in self._get(name)])

    @property
    def segment(self):
        """Which elements of a larger tensor the record holds, or None if it holds all."""
        self.decode()
        if not self.is_segment:
            return None
        cdef Record segment = self.field(TENSOR_SEGMENT)
        return Segment(segment._get("begin") or 0, segment._get("end") or 0)

    cdef dict external_keys(self):
        cdef Record entry
        return {
            entry.field(STRING_STRING_ENTRY_KEY): entry.field(STRING_STRING_ENTRY_VALUE) or ""
            for entry in self.field(TENSOR_EXTERNAL_DATA)
        }

    def _external_keys(self, str prefix):
        """Return the entries of an external tensor whose keys start with a prefix."""
        cdef Record entry
        cdef str key
        found = {}
        self.decode()
        if self.is_external:
            for entry in self.field(TENSOR_EXTERNAL_DATA):
                key = entry.field(STRING_STRING_ENTRY_KEY)
                if key and key.startswith(prefix):
                    found[key] = entry.field(STRING_STRING_ENTRY_VALUE) or ""
        return found

    @property
    def _location(self):
        """`external.location`, also where the offset or length is no number."""
        self.decode()
        return self.external_keys().get("location", "") if self.is_external else None

    @property
    def external(self):
        """Where the data lies if it is in another file, else None."""
        self.decode()
        if not self.is_external:
            return None
        keys = self.external_keys()
        try:
            offset, length = parse_byte_count(keys, "offset"), parse_byte_count(keys, "length")
        except OnnxError as error:
            raise self.placed(error) from None
        if length == 0 and self._dtype.bitwidth:
            length = self.nbytes
        return ExternalData(keys.get("location", ""), offset, length)

    cdef ArraySpec spec(self):
        """Return the layout of the elements that this record holds."""
        self.decode()
        cdef ArraySpec spec = array_spec(self._dtype, self._shape)
        if not self.is_segment:
            return spec
        begin, end = self.segment
        if not 0 <= begin <= end <= spec.count:
            raise _faults.BAD_SEGMENT.error(begin=begin, end=end, size=spec.count)
        return array_spec(self._dtype, (end - begin,))

    cdef Payload stored(self, ArraySpec spec):
        """Return the data if it is external or raw_data, which count in that order."""
        if self.is_external:
            external = self.external
            spec.require_bytes(external.length, "its external data")
            if self.structure is None or self.structure.data_files is None:
                raise _faults.NO_DATA_DIR.error(location=quote(external.location))
            return self.structure.data_files.payload(external)
        if self.raw is not None:
            spec.require_bytes(self.raw.length, "raw_data")
        return self.raw

    cdef object array(self, ArraySpec spec):
        if self._dtype is STRING:
            return spec.from_strings(self._get("string_data"))
        cdef Payload payload = self.stored(spec)
        if payload is not None:
            return spec.from_raw(payload.open())
        if self.edits is None and not spec.typed_as_raw:
            number = FIELD_NUMBERS[<int>TENSOR][spec.typed_field]
            return spec.from_runs(nearest_runs(self.structure, self.reader(), number))
        return spec.from_runs(self._get(spec.typed_field))

    cdef object placed(self, object error):
        if self.structure is None:
            return _faults.place(error, _faults.Site(name=self._name or ""))
        return _faults.place(error, self._site())

    def _payload(self):
        """Return the raw layout as a place: where it lies, or in memory if it must be decoded."""
        cdef ArraySpec spec
        try:
            spec = self.spec()
            if self._dtype is STRING:
                raise _faults.STRING_BYTES.error()
            return self.stored(spec) or Payload.of(raw_layout(self.array(spec), self._dtype))
        except OnnxError as error:
            raise self.placed(error) from None

    def tobytes(self):
        """Return a copy of the data in the raw layout: row-major, little-endian and packed."""
        payload = self._payload()
        try:
            return bytes(payload.open())
        except OnnxError as error:
            raise self.placed(error) from None

    def numpy(self, *, copy=None, aligned=False):
        """Return the data as a read-only array, a view wherever the stored bytes allow one.

        Args:
            copy: True for a writable array of its own, False to raise ValueError rather than
                copy or decode.
            aligned: Copy a view whose address does not suit its dtype.
        """
        cdef ArraySpec spec
        try:
            self.decode()
            if self.is_segment:
                raise _faults.SEGMENTED.error(**self.segment._asdict())
            spec = self.spec()
            array = self.array(spec)
        except OnnxError as error:
            raise self.placed(error) from None
        if copy is None and not aligned and self.raw is not None and spec.bits >= 8:
            return array
        cdef bint is_view = array.base is not None
        if is_view and (copy or (aligned and not array.flags.aligned)):
            array, is_view = array.copy(), False
        if not is_view and not copy:
            if copy is not None and array.size:
                raise ValueError(f"{self!r} is not stored as this array, so it needs a copy")
            array.setflags(False)
        return array

    def __array__(self, dtype=None, copy=None):
        if dtype is None or dtype == self.dtype.numpy():
            return self.numpy(copy=copy)
        if copy is False:
            raise ValueError(f"{self!r} needs a copy to become {dtype}")
        return self.numpy().astype(dtype)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return export_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self):
        return DLPACK_CPU


def by_name(tuple tensors):
    """Return dense or sparse tensors in a dict. Of two with one name, the last counts."""
    cdef dict found = {}
    for tensor in tensors:
        if type(tensor) is Tensor:
            (<Tensor>tensor).decode()
            found[(<Tensor>tensor)._name] = tensor
        else:
            found[tensor.name] = tensor
    return found


cdef Tensor described(dtype, shape, name):
    """Make a tensor that has a raw layout, but no data yet."""
    cdef Tensor tensor = Tensor.__new__(Tensor)
    build(tensor, "Tensor", {"name": name, "dtype": dtype, "shape": shape})
    if tensor.spec().bits == 0:
        raise _faults.STRING_BYTES.error()
    return tensor


class Computed(Source):
    """The data of a lazy tensor."""

    def __init__(self, compute, dtype, shape, name):
        self.compute, self.described = compute, (dtype, shape)
        self.name = name

    def read(self, offset, length):
        result = self.compute()
        tensor = result if isinstance(result, Tensor) else Tensor.from_numpy(result)
        if (tensor.dtype, tensor.shape) != self.described:
            dtype, shape = self.described
            raise ValueError(
                f"lazy tensor {quote(self.name)} was declared as {dtype} of shape {shape}, "
                f"but was computed as {tensor.dtype} of shape {tensor.shape}"
            )
        return tensor._payload().open().read(offset, length)


define(
    "Tensor",
    Tensor,
    name=Member("name", ""),
    dtype=Member("data_type", store=as_data_type),
    shape=Member("dims"),
)
(<PyTypeObject*>Tensor).tp_name = "fastonnx.Tensor"  # the name that pickle stores
