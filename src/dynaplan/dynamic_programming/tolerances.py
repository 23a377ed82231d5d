"""Limits of float64 arithmetic, shared by the solvers. This module does not import SciPy."""

import numpy as np

RELATIVE_ROUNDING_ERROR = 1e-13
"""Upper bound on the rounding error of Bellman backups, relative to the magnitude of their terms."""
SMALLEST_NORMAL = float(np.finfo(float).smallest_normal)
"""Smaller numbers are subnormal, and have too few significant digits for a relative comparison."""
