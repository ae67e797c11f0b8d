"""`python -m milterd`."""

from milterd.cli import main

main()
