"""The lines that release 0.1.0 gave Postfix, which sites still have."""

import shutil

from milterd.config.serving import Listener
from tests.rigs.host import Host

_CHECKS = [
    "header_checks = regexp:{ {/^(x-milterd-stamp|x-spam-flag|x-spam-probability):/ IGNORE} }",
    "mime_header_checks =",
    "nested_header_checks =",
]
_RETURN = (
    "{back} inet n - n - - smtpd -o smtpd_authorized_xforward_hosts=127.0.0.0/8 -o mynetworks=127.0.0.0/8"
    " -o smtpd_relay_restrictions=permit_mynetworks,reject"
    " -o receive_override_options=no_unknown_recipient_checks"
)
_MAIN_CF = {
    "milter": ["smtpd_milters = inet:{door}", "milter_default_action = accept"],
    "lmtp": [
        "virtual_transport = lmtp:inet:{door}",
        "lmtp_send_xforward_command = yes",
        "lmtp_line_length_limit = 0",
        "lmtp_fallback_relay = {back}",
    ],
}
_MASTER_CF = {
    "front": [
        "{back} inet n - n - - smtpd -o smtpd_authorized_xclient_hosts=127.0.0.0/8"
        " -o smtpd_relay_restrictions=reject_unauth_destination -o local_header_rewrite_clients="
    ],
    "before-queue": [
        "{smtp} inet n - n - - smtpd -o smtpd_proxy_filter=inet:{door} -o smtpd_proxy_options=speed_adjust",
        _RETURN,
    ],
    "after-queue": [
        "{smtp} inet n - n - - smtpd -o content_filter=milterd:[127.0.0.1]:{port}",
        "milterd unix - - n - 10 smtp -o smtp_send_xforward_command=yes",
        "milterd-cleanup unix n - n - 0 cleanup -o message_size_limit=0",
        _RETURN + ",no_milters -o content_filter= -o cleanup_service_name=milterd-cleanup",
    ],
}


def apply_old_lines(host: Host, listener: Listener) -> None:
    """As that release's `connect.sh` did."""
    etc, smtp = host.postfix.folder / "etc", f"127.0.0.1:{host.port}"
    shutil.copytree(etc, host.folder / "before", dirs_exist_ok=True)
    names = {"door": listener.address, "port": listener.address.port, "back": listener.forward, "smtp": smtp}
    if listener.door in _MAIN_CF:
        host.ask("postconf", "-e", *(line.format(**names) for line in _MAIN_CF[listener.door]), *_CHECKS)
        return
    host.ask("postconf", "-M#", f"{smtp}/inet")
    with (etc / "master.cf").open("a") as file:
        file.writelines(line.format(**names) + "\n" for line in _MASTER_CF[listener.door])
    host.postfix.settle()
