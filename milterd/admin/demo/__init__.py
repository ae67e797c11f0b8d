"""`milterd demo` runs `tour`, and `milterd demo --web` serves `office`. Both use the mail in `sample`."""
