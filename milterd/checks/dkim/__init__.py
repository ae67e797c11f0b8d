"""DKIM (RFC 6376). This file imports nothing, so that `result` is cheap for those who verify nothing."""
