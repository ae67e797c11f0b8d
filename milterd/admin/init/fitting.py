"""Fit the manual's lines to this host's Postfix and Dovecot, so that applying them takes nothing away."""

import itertools
import re
from dataclasses import replace

from milterd.admin import dovecot_snippets
from milterd.admin.init.plan import DOVECOT_LMTP, Plan, lmtp_transports
from milterd.admin.init.users import USERDB_SOCKET
from milterd.admin.installed import doveconf, has_postfix, postconf
from milterd.admin.snippets import PostfixLines, postfix_lines
from milterd.config import Config
from milterd.errors import ConfigError

MASTER_FILE = "dovecot-master"
SIEVE_FILE = "milterd.sieve"

_ONLY_ONE = {"before-queue": "smtpd_proxy_filter", "after-queue": "content_filter"}
_TLS_FILES = ("smtpd_tls_cert_file", "smtpd_tls_chain_files", "smtpd_tls_eccert_file")


def fitted_postfix_lines(plan: Plan, config: Config) -> PostfixLines:
    """Raises ConfigError if this door cannot be added without breaking what Postfix does now."""
    lines = postfix_lines(config.listen[0], config, plan.smtp_service)
    if plan.door == "milter":
        _require_one_pass()
    if lines.replaces_smtp_service:
        first, *rest = lines.master_cf
        lines = replace(lines, master_cf=(first, *_options_to_keep(plan), *rest))
    settings = {name.strip(): value.strip() for name, _, value in (ln.partition("=") for ln in lines.main_cf)}
    _keep_other_milters(settings)
    _keep_other_header_checks(settings)
    if transport := settings.pop("virtual_transport", None):
        settings = dict.fromkeys(lmtp_transports() or ["virtual_transport"], transport) | settings
    return replace(lines, main_cf=tuple(f"{name} = {value}".strip() for name, value in settings.items()))


def fitted_dovecot_lines(plan: Plan, config: Config) -> str:
    text = ""
    if config.imap:
        text += dovecot_snippets.master_user_settings(plan.folder / MASTER_FILE)
    if config.imap and config.imap.users_command:
        text += _listener(
            "auth", f"unix_listener {USERDB_SOCKET}", f"user = {plan.service_user}", "mode = 0600"
        )
    has_port = any("unix:" not in transport for transport in lmtp_transports().values())
    if config.listen[0].forward == DOVECOT_LMTP and not has_port:
        where = f"address = {DOVECOT_LMTP.host}", f"port = {DOVECOT_LMTP.port}"
        text += _listener("lmtp", "inet_listener milterd", *where)
    if not plan.beside:
        script = plan.folder / SIEVE_FILE
        names = (f"sieve_before{number if number > 1 else ''}" for number in itertools.count(1))
        free = next(name for name in names if doveconf("-h", f"plugin/{name}") in ("", str(script)))
        text += dovecot_snippets.sieve_settings(script).replace("sieve_before =", f"{free} =")
    return text


def _listener(service: str, listener: str, *settings: str) -> str:
    inside = "".join(f"    {setting}\n" for setting in settings)
    return f"service {service} {{\n  {listener} {{\n{inside}  }}\n}}\n"


def _options_to_keep(plan: Plan) -> list[str]:
    """Those of the service that takes mail from the Internet, which the door's lines replace."""
    if not has_postfix():
        return []
    name, instead = plan.smtp_service, "choose --door milter or lmtp"
    fields = postconf("-M", f"{name}/inet").split(None, 8)  # master(5): the eighth is the command
    if not fields:
        raise ConfigError(f'master.cf has no "{name} inet" service; name the right one with --smtp-service')
    if fields[7] != "smtpd":
        raise ConfigError(f'master.cf runs {fields[7]} on "{name}", and this door would remove it; {instead}')
    setting = _ONLY_ONE.get(plan.door)
    if setting and (postconf("-h", setting) or postconf("-P", f"{name}/inet/{setting}")):
        raise ConfigError(f"Postfix has a {setting} already, and this door would bypass it; {instead}")
    if plan.door == "front" and not plan.certificate and any(postconf("-h", key) for key in _TLS_FILES):
        raise ConfigError(
            "Postfix offers TLS now; give the front door --certificate and --key, so that it does too"
        )
    return [f"  {options}" for options in fields[8:]]


def _require_one_pass() -> None:
    """Mail that a content filter hands back meets header_checks again, which would take our headers off."""
    options = postconf("-P")
    is_filtered = postconf("-h", "content_filter") or re.search(r"/content_filter = \S", options)
    if is_filtered and "no_header_body_checks" not in options:
        raise ConfigError(
            "Postfix has a content_filter, and a milter's headers would be lost when it hands mail back; "
            "choose --door lmtp"
        )


def _keep_other_milters(settings: dict[str, str]) -> None:
    ours = settings.get("smtpd_milters")
    theirs = ours and postconf("-h", "smtpd_milters")
    if ours and theirs and theirs != ours:
        # MILTER_README, "Different settings for different Milter applications": theirs keep their default.
        entry = f"{{ {ours}, default_action={settings.pop('milter_default_action')} }}"
        settings["smtpd_milters"] = theirs if entry in theirs else f"{theirs}, {entry}"


def _keep_other_header_checks(settings: dict[str, str]) -> None:
    if not (ours := settings.get("header_checks")):
        return
    theirs = postconf("-h", "header_checks").replace(ours, "").strip(", ")
    settings["header_checks"] = f"{ours}, {theirs}".strip(", ")
    for name in ("mime_header_checks", "nested_header_checks"):
        settings[name] = postconf("-h", name).replace("$header_checks", theirs)
