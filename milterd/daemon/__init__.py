"""The daemon: a supervisor that holds the sockets, workers that serve mail, and one background process."""
