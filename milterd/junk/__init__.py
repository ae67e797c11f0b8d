"""Learning from the Junk folder over IMAP.

`imap` reads a mailbox, and `changes` finds what is new in it. `moves` turns that into the events of the table
in `transitions`; `observations` chooses the mail that teaches without a move; `lessons` says what each
message teaches. `mailbox_sync` joins them and commits, and `learner` runs it for every mailbox.
"""
