"""Replay labelled mail through a scratch filter, measure the verdicts, and present them."""
