"""What this backend offers as `protocol.soft`."""

from gpuclust.backends.cuda.soft.fuzzy import fuzzy_step
from gpuclust.backends.cuda.soft.gaussian import e_step, em_step, weighted_moments
from gpuclust.backends.cuda.soft.memberships import memberships

__all__ = ["e_step", "em_step", "fuzzy_step", "memberships", "weighted_moments"]
