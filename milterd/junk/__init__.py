"""Learning from the Junk folder over IMAP.

`folders`, `moves` and `lessons` decide, with no I/O. `imap` reads a mailbox, `visit` joins the two and
commits, and `learner` says when. `status` and `check` serve `stats` and `doctor`.
"""
