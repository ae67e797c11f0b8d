"""How a message that SPF does not vouch for came here: something on the way may have broken SPF and DKIM.

    private    the client is on a private network, so it is a gateway that nobody has named
    list       a mailing list that proves its own domain
    forwarder  a server that proves its own domain, and says that it forwards
    relay      a client that the filter has noticed to pass on good mail
    direct     anyone else; with the detail `hops`, the message shows signs of an earlier server

`domain` names the carrier: the domain that it proved, or else its address. The site's own mail is `own`.
"""

import ipaddress
import re
from functools import partial

from milterd.checks.check import CheckedMail, Job
from milterd.checks.inquiry import Inquiry
from milterd.checks.relays import Address, is_private, read_hop, received_headers
from milterd.checks.results import NOT_CHECKED, Result
from milterd.message.domains import registered_domain

_LIST_HEADERS = ("list-id", "list-post", "mailing-list")  # RFC 2919, RFC 2369, and ezmlm
_REWRITTEN_SENDER = re.compile(r"(?i)^SRS[01][=+-]|\+SRS=|\+caf_=")  # SRS, and Microsoft's and Gmail's forms


class RouteCheck:
    name = "route"
    words = ("own", "private", "list", "forwarder", "relay", "direct")

    def prepare(self, mail: CheckedMail) -> Result | Job:
        if not mail.client:
            return NOT_CHECKED
        if any(map(mail.message.header, _LIST_HEADERS)):
            claim = "list"
        else:
            claim = "forwarder" if _REWRITTEN_SENDER.search(mail.sender) else ""
        return partial(_judge, mail.client.address, claim, received_headers(mail.message))


async def _judge(address: Address, claim: str, received: list[str], inquiry: Inquiry) -> Result:
    dkim, spf = await inquiry.result_of("dkim"), await inquiry.result_of("spf")
    if spf.vouches or (dkim.vouches and spf.word not in ("fail", "softfail")):
        return NOT_CHECKED
    network = str(address if address.version == 4 else ipaddress.ip_network((address, 64), strict=False))
    if is_private(address):
        return Result("private", network)
    if claim and (
        proof := next((one for one in (spf, dkim) if one.word == "pass" and not one.aligned), None)
    ):
        return Result(claim, registered_domain(proof.domain))
    carrier = registered_domain(spf.domain) if spf.word == "pass" else network
    has_hops = dkim.word == "fail" or any(hop and hop.address != address for hop in map(read_hop, received))
    return Result("direct", carrier, detail="hops" if has_hops else "")
