"""Read raw mail as a person would see it, find it on disk, and edit its headers."""
