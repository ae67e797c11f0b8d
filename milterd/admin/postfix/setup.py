"""What main.cf and master.cf say, as a value that can be changed and compared."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from milterd.admin.installed import postconf

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\((\w+)\))")
_DEEPEST_VARIABLE = 20
PORT_25 = ("25", "smtp")
_SUBMISSION_PORTS = ("465", "587", "smtps", "submission", "submissions")


def words(text: str, separators: str = ", \t") -> list[str]:
    """Split a list as Postfix does: what stands in braces stays together."""
    found, depth = [""], 0
    for character in text:
        depth += (character == "{") - (character == "}")
        if character in separators and depth <= 0:
            found.append("")
        else:
            found[-1] += character
    return list(filter(None, found))


@dataclass(frozen=True)
class Service:
    """An entry of master.cf: see master(5)."""

    name: str
    type: str
    command: str
    private: str = "n"
    unprivileged: str = "-"
    chroot: str = "n"
    wakeup: str = "-"
    process_limit: str = "-"
    options: Mapping[str, str] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()

    @classmethod
    def parse(cls, line: str) -> Self:
        name, kind, private, unprivileged, chroot, wakeup, limit, command, *rest = words(line, " \t\n")
        options, arguments = {}, []
        for word in (remaining := iter(rest)):
            if word == "-o":
                option = next(remaining, "")
                key, _, value = (option[1:-1] if option.startswith("{") else option).partition("=")
                options[key.strip()] = value.strip()
            else:
                arguments.append(word)
        return cls(name, kind, command, private, unprivileged, chroot, wakeup, limit, options, (*arguments,))

    @property
    def key(self) -> str:
        return f"{self.name}/{self.type}"

    @property
    def port(self) -> str:
        return self.name.rpartition(":")[2]

    def with_options(self, **options: str) -> Self:
        return replace(self, options={**self.options, **options})

    def lines(self) -> list[str]:
        columns = (self.private, self.unprivileged, self.chroot, self.wakeup, self.process_limit)
        options = (
            f"  -o {{ {key} = {value} }}" if " " in value else f"  -o {key}={value}"
            for key, value in self.options.items()
        )
        return [" ".join((self.name, self.type, *columns, self.command, *self.arguments)), *options]


@dataclass(frozen=True)
class PostfixSetup:
    #: What main.cf sets, as it is written there.
    main: Mapping[str, str] = field(default_factory=dict)
    #: By `Service.key`.
    services: Mapping[str, Service] = field(default_factory=dict)
    defaults: Mapping[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def read(cls, folder: Path | None = None) -> Self | None:
        """This host's, or that of the copies in `folder`. None if there is none."""
        if not (everything := _settings(postconf(folder=folder))):
            return None
        main = _settings(postconf("-n", folder=folder))
        main.pop("config_directory", None)
        services = map(Service.parse, postconf("-M", folder=folder).splitlines())
        defaults = everything | {k: v for k, v in _settings(postconf("-d", *main)).items() if k in main}
        return cls(main, {service.key: service for service in services}, defaults)

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.written("mail_version"))[:2]))

    def written(self, name: str, service: Service | None = None) -> str:
        """The setting as `service` has it, with its `$variables`."""
        sources = (service.options if service else {}, self.main, self.defaults)
        return next((source[name] for source in sources if name in source), "")

    def value(self, name: str, service: Service | None = None) -> str:
        """The same, with plain `$variables` filled in."""
        text = self.written(name, service)
        for _ in range(_DEEPEST_VARIABLE):
            text = _VARIABLE.sub(lambda found: self.written(found[found.lastindex or 0], service), text)
        return text

    def with_settings(self, settings: Mapping[str, str | None]) -> Self:
        """None takes a setting out of main.cf."""
        return replace(self, main={k: v for k, v in {**self.main, **settings}.items() if v is not None})

    def with_services(self, *services: Service) -> Self:
        return replace(self, services={**self.services, **{service.key: service for service in services}})

    def without_services(self, keys: Iterable[str]) -> Self:
        gone = set(keys)
        return replace(self, services={key: one for key, one in self.services.items() if key not in gone})

    def running(self, command: str) -> list[Service]:
        return [service for service in self.services.values() if service.command == command]

    def port_25(self) -> list[Service]:
        """The services that listen to the Internet. If none is on port 25, those that may stand for it."""
        listening = [service for service in self.services.values() if service.type == "inet"]
        return [service for service in listening if service.port in PORT_25] or [
            service
            for service in listening
            if service.port not in _SUBMISSION_PORTS
            and service.command in ("smtpd", "postscreen")
            and not any(option.startswith("smtpd_authorized_x") for option in service.options)
        ]

    def smtpd_of(self, service: Service) -> Service:
        """The server that takes the mail: postscreen passes its clients on to one."""
        if service.command != "postscreen":
            return service
        return self.services.get(f"{self.value('smtpd_service_name', service) or 'smtpd'}/pass", service)


def _settings(printed: str) -> dict[str, str]:
    lines = (line.partition("=") for line in printed.splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}
