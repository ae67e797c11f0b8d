"""Whether a signing domain vouches for an address."""

from milterd.config.rules import ascii_domain
from milterd.message.domains import registered_domain


def is_aligned(signing_domain: str, address: str) -> bool:
    """RFC 7489 §3.1.1, relaxed: both belong to one registered domain."""
    _, at, domain = address.rpartition("@")
    if not (at and domain):
        return False
    return registered_domain(ascii_domain(domain)) == registered_domain(signing_domain)
