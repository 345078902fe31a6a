"""A stand-in for `cupy` that raises where CuPy would raise or silently misread.

`FUNCTIONS`, `LINALG`, `SHARED` and the functions below are the names that `backend.xp` may be asked for. Add one
when an algorithm needs it; a test checks that CuPy has it too. `einsum` is left out, since CuPy turns a sum of
products along rows into one cuBLAS product for each row.
"""

import itertools
import math
from types import SimpleNamespace

import numpy as np

from tests.simt import arrays, emulator, gpu
from tests.simt.arrays import ndarray

FUNCTIONS = """
    abs absolute add all allclose amax amin any append arange arccos arcsin arctan2 argmax argmin argpartition argsort
    argwhere around array_equal ascontiguousarray atleast_1d atleast_2d average bitwise_and bitwise_or
    broadcast_to cbrt ceil clip column_stack concatenate copy copysign copyto cos count_nonzero cumprod cumsum deg2rad
    diag diagonal diff divide dot equal exp exp2 expand_dims expm1 eye fill_diagonal flatnonzero flip floor
    floor_divide frexp full full_like greater greater_equal hstack hypot isclose isfinite isin isinf isnan ldexp less
    less_equal lexsort linspace log log10 log1p log2 logaddexp logical_and logical_not logical_or matmul max maximum
    mean median min minimum moveaxis multiply nan_to_num nanmax nanmin negative nextafter nonzero not_equal ones
    ones_like outer partition power prod ptp put quantile radians ravel reciprocal repeat reshape rint roll round
    searchsorted sign sin sort sqrt square squeeze stack std subtract sum swapaxes take take_along_axis tanh tensordot
    tile trace transpose tril triu triu_indices unique var vstack where zeros zeros_like
""".split()  # noqa: SIM905
LINALG = ["cholesky", "det", "eigh", "eigvalsh", "inv", "norm", "pinv", "qr", "slogdet", "solve", "svd"]
SHARED = """bool_ dtype finfo float16 float32 float64 iinfo inf int8 int16 int32 int64 intp nan newaxis pi uint8 uint16
    uint32 uint64""".split()  # noqa: SIM905
MOST_UNBOUNDED_THREADS = 256  # A block has 65,536 registers, and the compiler may give a thread 255.
_seeds = itertools.count()


def _at(ufunc):
    @arrays.on_device
    def at(array, indices, values):
        if ufunc is not np.add and array.dtype == np.float64:
            raise TypeError(f"CuPy's {ufunc.__name__}.at silently rounds float64 to float32.")
        ufunc.at(array, indices, values)

    return at


for _name in FUNCTIONS:
    globals()[_name] = arrays.on_device(getattr(np, _name), isinstance(getattr(np, _name), np.ufunc))
for _name in ("add", "maximum", "minimum"):
    globals()[_name].at = _at(getattr(np, _name))
globals().update({name: getattr(np, name) for name in SHARED})
linalg = SimpleNamespace(**{name: arrays.on_device(getattr(np.linalg, name)) for name in LINALG})


@arrays.on_device
def bincount(x, weights=None, minlength=0):
    """CuPy adds the weights by atomics, in an order that changes from call to call."""
    order = np.random.default_rng(next(_seeds)).permutation(len(x))
    return np.bincount(x[order], None if weights is None else weights[order], minlength)


def asarray(a, dtype=None, order=None):
    """Keep Fortran order unless told otherwise, as CuPy does."""
    if hasattr(a, "__cuda_array_interface__"):
        a = a.__cuda_array_interface__["data"]
        return a.astype(a.dtype if dtype is None else dtype, order or "K", copy=False)
    uploaded = ndarray(np.array(a, dtype, order=order or "K"))
    gpu.GPU.uploads.append(uploaded.nbytes)
    return uploaded


def array(obj, dtype=None, order="K"):
    return asarray(obj, dtype, order).copy(order)


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def empty(shape, dtype=float):
    """Fill with NaN or -1, so that output a kernel forgot to write shows."""
    data = np.empty(shape, dtype)
    data.reshape(-1).view(np.uint8).fill(0xFF)
    return ndarray(data)


def empty_like(prototype, dtype=None):
    return empty(prototype.shape, dtype or prototype.dtype)


def from_dlpack(array):
    if array.__dlpack_device__()[0] != arrays.DLPACK_CUDA:
        raise BufferError("CuPy imports only arrays in GPU memory")
    return ndarray(arrays.unwrap(array.__dlpack__(stream=gpu.get_current_stream().ptr or 1)))


class _Kernel(emulator.Kernel):
    shared_size_bytes = 0  # The emulator does not count static arrays.

    def __call__(self, grid, block, args, *, shared_mem=0):
        # A NumPy array of one element goes by value, which is how CuPy passes a struct.
        values = [a.flat[0] if isinstance(a, np.ndarray) and a.size == 1 else arrays.unwrap(a) for a in args]
        structs = b"".join(v.tobytes() for v in values if isinstance(v, np.void) and v.nbytes % 8 == 0)
        words = set(np.frombuffer(structs, np.uint64).tolist())
        reachable = [arrays.unwrap(a) for a in list(arrays.addressed.values()) if a._data.ctypes.data in words]
        if math.prod(block) > MOST_UNBOUNDED_THREADS and not self.module.is_bounded(self.name):
            raise ValueError(f"{self.name} needs __launch_bounds__, or {block} threads may run out of registers")
        gpu.GPU.launches.append(self.name)
        super().__call__(grid, block, values, shared_mem=shared_mem, seed=next(_seeds), reachable=reachable)


class RawModule:
    def __init__(self, *, code, options=(), name_expressions=()):
        self._module = emulator.Module(code, name_expressions, options, arch=gpu.GPU.compute_capability)

    def get_function(self, name):
        return _Kernel(self._module, name)


def _device_count():
    if not gpu.GPU.present:
        raise gpu.CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return 1


class _Device:
    id = cublas_handle = cusolver_handle = 0
    compute_capability = property(lambda self: str(gpu.GPU.compute_capability))
    mem_info = property(lambda self: (gpu.GPU.memory - gpu.GPU.used, gpu.GPU.memory))

    @property
    def attributes(self):
        shared = gpu.SHARED_MEMORY_KIB[gpu.GPU.compute_capability] * 1024
        return {
            "MultiProcessorCount": 1,
            "MaxSharedMemoryPerBlockOptin": shared,
            "SingleToDoublePrecisionPerfRatio": 2 if gpu.GPU.compute_capability in (80, 90) else 64,
        }


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0, used_bytes=lambda: gpu.GPU.used, free_all_blocks=lambda: None)


cuda = SimpleNamespace(
    Device=_Device,
    Stream=gpu.Stream,
    alloc_pinned_memory=gpu.PinnedMemory,
    get_current_stream=gpu.get_current_stream,
    compiler=SimpleNamespace(CompileException=emulator.CompileError),
    driver=SimpleNamespace(CUDADriverError=type("CUDADriverError", (RuntimeError,), {})),
    memory=SimpleNamespace(OutOfMemoryError=gpu.OutOfMemoryError),
    runtime=SimpleNamespace(CUDARuntimeError=gpu.CUDARuntimeError, getDeviceCount=_device_count),
)
