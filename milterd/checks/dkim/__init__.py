"""DKIM (RFC 6376): whether a domain signed a message."""
