"""One file for each change to the store, which defines `MIGRATION`. They run in the order of their names.

A store records the names of the steps that it has had. So never rename or change a step that was released.
"""
