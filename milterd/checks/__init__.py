"""Who sent a message: the envelope and the message in, results out."""
