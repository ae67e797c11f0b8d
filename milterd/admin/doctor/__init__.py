"""`milterd doctor`: check an installation, and say how to mend each fault."""

from milterd.admin.doctor.examination import examine
from milterd.admin.doctor.finding import Finding

__all__ = ["Finding", "examine"]
