"""The kinds of CPU that `simd` tells apart."""

from typing import NamedTuple


class Cpu(NamedTuple):
    features: str
    register_bytes: int


CPUS = {"avx512": Cpu("+avx,+avx2,+avx512bw", 64), "avx2": Cpu("+avx,+avx2", 32), "neon": Cpu("+neon", 16)}
