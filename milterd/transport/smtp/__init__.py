"""The SMTP and LMTP doors: proxies that hold no queue."""
