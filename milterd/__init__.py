"""A Bayesian spam filter for Postfix. The Python API is `milterd.filter`."""
