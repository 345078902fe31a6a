"""Plain methods in chunked PyTorch: the peer where no tuned one exists. They run on whichever device holds `x`."""

from collections.abc import Callable
from typing import Any, TypeAlias

Tensor: TypeAlias = Any


def nearest(x: Tensor, centers: Any) -> Tensor:
    import torch

    centers = torch.as_tensor(centers, dtype=x.dtype, device=x.device)
    half_norms = 0.5 * centers.square().sum(dim=1)
    return _by_chunks(lambda rows: torch.addmm(half_norms, rows, centers.T, alpha=-1).argmin(dim=1), x, len(centers))


def radius_counts(x: Tensor, eps: float) -> Tensor:
    import torch

    return _by_chunks(lambda rows: (torch.cdist(rows, x) <= eps).sum(dim=1), x, len(x))


def k_distances(x: Tensor, k: int) -> Tensor:
    import torch

    return _by_chunks(lambda rows: torch.cdist(rows, x).topk(k + 1, largest=False).values[:, k], x, len(x))


def dbscan(x: Tensor, eps: float, min_samples: int) -> tuple[Tensor, Tensor]:
    """Return labels, each the index of a core point, and the core points. Labels spread until none changes."""
    import torch

    (cores,) = torch.nonzero(radius_counts(x, eps) >= min_samples, as_tuple=True)
    points = x[cores]
    none = len(cores)
    if not none:
        return torch.full((len(x),), -1, device=x.device), cores

    def lowest(rows: Tensor, labels: Tensor) -> Tensor:
        return _by_chunks(lambda part: torch.where(torch.cdist(part, points) <= eps, labels, none).amin(1), rows, none)

    labels = torch.arange(none, device=x.device)
    while not torch.equal(labels, lower := lowest(points, labels).minimum(labels)):
        labels = lower.scatter_reduce(0, labels, lower, "amin")
        while not torch.equal(labels, labels[labels]):
            labels = labels[labels]
    labels = lowest(x, labels)
    return torch.where(labels < none, labels, -1), cores


def memberships(x: Tensor, centers: Any, m: float) -> Tensor:
    import torch

    centers = torch.as_tensor(centers, dtype=x.dtype, device=x.device)

    def of_rows(rows: Tensor) -> Tensor:
        weights = torch.cdist(rows, centers).clamp_(min=1e-12).pow_(-2 / (m - 1))
        return weights.div_(weights.sum(dim=1, keepdim=True))

    return _by_chunks(of_rows, x, len(centers))


def _by_chunks(reduce: Callable[[Tensor], Tensor], x: Tensor, width: int) -> Tensor:
    import torch

    cells = 2**28 if x.is_cuda else 2**20  # Enough to hide a GPU's launches; little enough for a CPU's cache.
    return torch.cat([reduce(rows) for rows in x.split(max(1, cells // width))])
