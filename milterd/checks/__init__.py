"""Who sent a message: the envelope and the message in, results out."""

from milterd.checks.checker import Checker, Inquiry
from milterd.checks.envelope import Envelope
from milterd.checks.results import NO_RESULTS, Results

__all__ = ["NO_RESULTS", "Checker", "Envelope", "Inquiry", "Results"]
