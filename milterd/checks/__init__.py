"""Who sent a message: the envelope and the message in, results out.

`checker` runs the checks. It is not imported here, so that those who only read results load no DNS library.
"""

from milterd.checks.envelope import Envelope
from milterd.checks.results import NO_RESULTS, Result, Results

__all__ = ["NO_RESULTS", "Envelope", "Result", "Results"]
