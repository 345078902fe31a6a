"""The one check of SciPy's sparse matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from gpuclust.backends.protocol.csr import CsrRows


def checked_csr(matrix: Any) -> Any:
    """Return any SciPy sparse matrix or array as a canonical CSR one of finite floats. It may be the one given."""
    csr = check_array(matrix, "csr", dtype=(np.float64, np.float32), ensure_all_finite=False, input_name="X")
    csr.check_format()  # Compiled code trusts the indices.
    if max(csr.shape) >= 2**31:
        raise ValueError(f"X has shape {csr.shape}, and the limit on each side is {2**31 - 1:,}.")
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    if not (finite := np.isfinite(csr.data)).all():
        at = finite.argmin()
        row = np.searchsorted(csr.indptr, at, "right") - 1
        fault = "NaN" if np.isnan(csr.data[at]) else "infinity"
        raise ValueError(f"X contains {fault} at row {row}, column {csr.indices[at]}. Drop or fill such values.")
    return csr


def as_sparse_rows(matrix: Any) -> CsrRows:
    """Check a sparse matrix, and return its rows as the primitives of k-means take them."""
    csr = checked_csr(matrix)
    offsets = csr.indptr.astype(np.int64)
    return CsrRows(offsets[:-1], offsets[1:], csr.indices.astype(np.int32, copy=False), csr.data, csr.shape[1])
