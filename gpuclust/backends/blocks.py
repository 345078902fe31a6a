"""Cutting a range into blocks."""


def blocks(n: int, size: int) -> list[slice]:
    """Cut `range(n)` into blocks of `size` items, and at least one. Only the last can be shorter."""
    size = max(1, size)
    return [slice(start, min(n, start + size)) for start in range(0, n, size)]
