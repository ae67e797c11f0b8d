"""Take a door out of Postfix's setup, and keep whatever else has been edited since.

The lines are known by what they say, so those of an earlier release and those pasted by hand go too.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from milterd.admin.postfix import names
from milterd.admin.postfix.names import mentions, typed
from milterd.admin.postfix.setup import PostfixSetup, Service, words
from milterd.config.serving import Listener

# What release 0.1.0 set, where it is not ours by its very name.
_OLD_LMTP = {"lmtp_send_xforward_command": "yes", "lmtp_line_length_limit": "0"}
_OLD_FRONT = {"smtpd_relay_restrictions": "reject_unauth_destination", "local_header_rewrite_clients": ""}


def without_doors(
    setup: PostfixSetup, listeners: Iterable[Listener], before: PostfixSetup | None
) -> PostfixSetup:
    """`before` is the setup that was saved when the doors came. Without it, Postfix's defaults return."""
    listeners = list(listeners)
    before = without_doors(before, listeners, None) if before else PostfixSetup()
    for listener in listeners:
        if names.is_connected(setup, listener):
            setup = _REMOVALS[listener.door](setup, listener, before)
    return setup


def _lmtp(setup: PostfixSetup, listener: Listener, before: PostfixSetup) -> PostfixSetup:
    assert listener.forward
    ours = [name for name in names.TRANSPORTS if mentions(setup.value(name), listener.address)]
    if f"{names.LMTP_CLIENT}/unix" not in setup.services:
        setup = _undo_settings(setup, _OLD_LMTP | {"lmtp_fallback_relay": str(listener.forward)}, before)
    direct = None if before.main else f"lmtp:{typed(listener.forward)}"
    setup = setup.with_settings({name: before.main.get(name, direct) for name in ours})
    setup = setup.with_settings({name: None for name in setup.main if name.startswith(names.LMTP_CLIENT)})
    return _without_header_checks(setup, before).without_services([f"{names.LMTP_CLIENT}/unix"])


def _milter(setup: PostfixSetup, listener: Listener, before: PostfixSetup) -> PostfixSetup:
    def is_ours(word: str) -> bool:
        return mentions(word, listener.address)

    if words(setup.written("smtpd_milters")) == [typed(listener.address)]:
        setup = _undo_settings(setup, {"milter_default_action": "accept"}, before)
    for name in ("smtpd_milters", "non_smtpd_milters"):
        setup = _without_words(setup, name, is_ours, before)
    for service in setup.running("smtpd"):
        if is_ours(milters := service.options.get("smtpd_milters", "")):
            others = ",".join(word for word in words(milters) if not is_ours(word))
            setup = setup.with_services(service.with_options(smtpd_milters=others))
    for pickup in setup.running("pickup"):
        setup = setup.with_services(
            _undo_options(pickup, {"cleanup_service_name": names.PICKUP_CLEANUP}, before)
        )
    return _without_header_checks(setup, before).without_services([f"{names.PICKUP_CLEANUP}/unix"])


def _front(setup: PostfixSetup, listener: Listener, before: PostfixSetup) -> PostfixSetup:
    """The server behind the door goes back to port 25, with the options that it has gained since."""
    back = names.return_service(setup, listener)
    assert back
    setup = setup.without_services([back.key])
    lost = [one for one in before.running("smtpd") if one.type == "inet" and one.key not in setup.services]
    first, *others = lost or [replace(back, name="smtp")]
    hosts = "smtpd_authorized_xclient_hosts"
    ours = _OLD_FRONT | {hosts: back.options.get(hosts, ""), "smtpd_delay_reject": "yes"}
    return setup.with_services(_undo_options(replace(first, options=back.options), ours, before), *others)


def _proxy(setup: PostfixSetup, listener: Listener, before: PostfixSetup) -> PostfixSetup:
    """Before or after the queue."""
    setting = names.SMTPD_SETTING[listener.door]
    setup = _without_words(setup, setting, lambda word: mentions(word, listener.address), before)
    for service in setup.services.values():
        if mentions(value := service.options.get(setting, ""), listener.address):
            service = _undo_options(service, {setting: value, "smtpd_proxy_options": "speed_adjust"}, before)
            original = before.services.get(service.key)
            if original and (service.chroot, service.process_limit) == ("n", "-"):  # as 0.1.0 left them
                service = replace(service, chroot=original.chroot, process_limit=original.process_limit)
            setup = setup.with_services(service)
    back = names.return_service(setup, listener)
    added = [back.key] if back and back.key not in before.services else []
    if listener.door == "after-queue":
        added += [f"{names.SMTP_CLIENT}/unix", f"{names.RETURN_CLEANUP}/unix"]
    return setup.without_services(added)


def _without_header_checks(setup: PostfixSetup, before: PostfixSetup) -> PostfixSetup:
    def is_ours(word: str) -> bool:
        return names.HEADER_CHECKS in word or "x-milterd-stamp" in word

    if not is_ours(setup.written("header_checks")):
        return setup
    setup = _without_words(setup, "header_checks", is_ours, before).with_settings({names.HEADER_CHECKS: None})
    theirs = (before if before.main else setup).written("header_checks")
    for name in ("mime_header_checks", "nested_header_checks"):
        copied = before.main.get(name, "$header_checks").replace("$header_checks", theirs)
        if words(setup.written(name)) in ([], words(copied)):
            setup = setup.with_settings({name: before.main.get(name)})
    return setup


def _without_words(
    setup: PostfixSetup, name: str, is_ours: Callable[[str], bool], before: PostfixSetup
) -> PostfixSetup:
    listed = words(setup.main.get(name, ""))
    others = [word for word in listed if not is_ours(word)]
    if others == listed:
        return setup
    is_as_before = others == words(before.main.get(name, ""))
    return setup.with_settings({name: before.main.get(name) if is_as_before else ", ".join(others)})


def _undo_settings(setup: PostfixSetup, ours: Mapping[str, str], before: PostfixSetup) -> PostfixSetup:
    """Those that still have our value get their earlier one."""
    return setup.with_settings({k: before.main.get(k) for k, v in ours.items() if setup.main.get(k) == v})


def _undo_options(service: Service, ours: Mapping[str, str], before: PostfixSetup) -> Service:
    earlier = before.services[service.key].options if service.key in before.services else {}
    options = {k: earlier.get(k) if ours.get(k) == v else v for k, v in service.options.items()}
    return replace(service, options={k: v for k, v in options.items() if v is not None})


_REMOVALS = {"lmtp": _lmtp, "milter": _milter, "front": _front, "before-queue": _proxy, "after-queue": _proxy}
