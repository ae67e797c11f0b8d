"""SPF (RFC 7208): whether a domain lets a client send its mail."""
