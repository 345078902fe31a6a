"""Device arrays for the stand-in: NumPy underneath, sealed off from the host as CuPy's are."""

import weakref
from types import SimpleNamespace

import numpy as np

from tests.simt.gpu import GPU, allocation_of, get_current_stream, note_copy, note_download

METHODS = """all any argmax argmin argsort astype clip copy cumsum diagonal dot fill flatten max mean min nonzero prod
    ravel repeat reshape round searchsorted sort squeeze std sum swapaxes take trace transpose var view""".split()  # noqa: SIM905
_ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]
OPERATORS = [prefix + name for name in _ARITHMETIC for prefix in ("", "r", "i")]
OPERATORS += ["matmul", "neg", "pos", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"]
DLPACK_CUDA = 2

# Arrays whose address the host has asked for, so that a pointer inside a struct can be traced to its array.
addressed = weakref.WeakValueDictionary()


class ndarray:
    """A device array. Only `get`, `item`, `tolist` and conversion to a Python number bring it to the host."""

    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, data):
        if data.dtype.kind not in "biuf":
            raise TypeError(f"Unsupported dtype {data.dtype}")
        self._data = data
        self._allocation = allocation_of(data)
        self._allocation.use(ordered=True)

    shape = property(lambda self: self._data.shape)
    dtype = property(lambda self: self._data.dtype)
    ndim = property(lambda self: self._data.ndim)
    size = property(lambda self: self._data.size)
    nbytes = property(lambda self: self._data.nbytes)
    itemsize = property(lambda self: self._data.itemsize)
    strides = property(lambda self: self._data.strides)
    T = property(lambda self: self.transpose())
    device = property(lambda self: SimpleNamespace(id=0))

    @property
    def flags(self):
        return SimpleNamespace(c_contiguous=self._data.flags.c_contiguous, f_contiguous=self._data.flags.f_contiguous)

    @property
    def data(self):
        addressed[id(self)] = self
        return SimpleNamespace(ptr=self._data.ctypes.data)

    def get(self, stream=None, order="C", out=None, blocking=True):
        data = unwrap(self).copy(order)
        if not blocking:
            return note_download(data, out, stream)
        GPU.downloads.append(data.nbytes)
        get_current_stream().synchronize()
        GPU.waits -= 1
        return data

    def set(self, arr, stream):
        if (arr.shape, arr.dtype) != (self.shape, self.dtype) or not arr.flags.c_contiguous:
            raise ValueError("set takes a contiguous host array of the same shape and dtype")
        with stream:
            unwrap(self)[...] = arr
        note_copy(arr, stream)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        index = unwrap(index if isinstance(index, tuple) else (index,))
        view = () if any(part is ... for part in index) else (...,)  # One element is a 0-d view, as in CuPy.
        return wrap(unwrap(self)[index + view])

    def __setitem__(self, index, value):
        _refuse_sequences([value])
        data, index, value = unwrap(self), unwrap(index), unwrap(value)
        if not isinstance(value, np.ndarray):
            data[index] = value
            return
        target = data[index]
        if np.shares_memory(target, value) and target.__array_interface__ != value.__array_interface__:
            raise ValueError("CuPy copies between overlapping slices in no particular order")
        written = np.empty_like(target)
        written[...] = value
        data[index] = value
        if not np.array_equal(data[index], written, equal_nan=True):
            raise ValueError("an index is written twice with different values, and CuPy may keep either")

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use .get()")

    @property
    def __cuda_array_interface__(self):
        """The array itself stands for its address."""
        return {"data": self}

    def __dlpack_device__(self):
        return DLPACK_CUDA, 0

    def __dlpack__(self, *, stream=None, **options):
        """Make the consumer's stream wait for the producer's. The array itself stands for the capsule."""
        self._allocation.use(ordered=stream != -1)
        return self

    def __repr__(self):
        return f"device {self._data!r}"


def unwrap(value):
    if isinstance(value, ndarray):
        value._allocation.use()
        return value._data
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>: a host array met a device operation")
    if isinstance(value, list | tuple):
        return type(value)(unwrap(part) for part in value)
    return value


def wrap(value):
    """CuPy returns 0-d arrays where NumPy returns scalars."""
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    if isinstance(value, list | tuple):
        return tuple(wrap(part) for part in value)
    return value


def _refuse_sequences(operands):
    if any(isinstance(operand, list | tuple | range) for operand in operands):
        raise TypeError("Unsupported type: CuPy does not convert a Python sequence to an operand")


def on_device(function, elementwise=False):
    """Lift a NumPy function to device arrays. Like CuPy's, it warns of no floating-point event."""

    def lifted(*args, **kwargs):
        if unsupported := {"where", "initial", "stable"} & kwargs.keys():
            raise TypeError(f"CuPy takes no argument {unsupported}")
        if kwargs.get("kind") not in (None, "stable") or (function.__name__ == "take" and "mode" in kwargs):
            raise TypeError(f"CuPy's {function.__name__} does not take {kwargs}")
        if elementwise:
            _refuse_sequences(args)
        operands = unwrap(args)
        with np.errstate(all="ignore"):
            result = function(*operands, **{name: unwrap(value) for name, value in kwargs.items()})
        if args and isinstance(args[0], ndarray) and result is operands[0]:
            return args[0]
        return wrap(np.asarray(result) if type(result) in (int, bool) else result)

    return lifted


def converted(data, dtype, *options, **named):
    """As `astype`. CuPy's kernels read a float32 denormal as zero."""
    if data.dtype == np.float32 and np.dtype(dtype) != np.float32:
        data = np.where(np.abs(data) < np.finfo(np.float32).tiny, data * 0, data)
    return data.astype(dtype, *options, **named)


for _name in METHODS:
    setattr(ndarray, _name, on_device(getattr(np.ndarray, _name)))
ndarray.astype = on_device(converted)
for _name in OPERATORS:
    setattr(ndarray, f"__{_name}__", on_device(getattr(np.ndarray, f"__{_name}__"), elementwise=True))
