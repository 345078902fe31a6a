"""For each kind of CPU, the features that `simd` looks for, and the bytes in a register."""

CPUS = {"avx512": ("+avx,+avx2,+avx512bw", 64), "avx2": ("+avx,+avx2", 32), "neon": ("+neon", 16)}
