"""What this backend offers as `protocol.soft`."""

from gpuclust.backends.numpy.soft.fuzzy import fuzzy_step
from gpuclust.backends.numpy.soft.gaussian import e_step, em_step
from gpuclust.backends.numpy.soft.memberships import memberships
from gpuclust.backends.numpy.soft.moments import weighted_moments

__all__ = ["e_step", "em_step", "fuzzy_step", "memberships", "weighted_moments"]
