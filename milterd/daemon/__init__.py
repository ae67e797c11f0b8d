"""The daemon: a supervisor that holds the sockets, workers that serve mail, and a background process."""
