"""Postfix's main.cf and master.cf: read them, and work out how a door changes them."""
