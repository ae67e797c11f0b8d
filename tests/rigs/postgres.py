"""A private PostgreSQL server on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.rigs.ports import free_port


class Postgres:
    def __init__(self):
        self.port = free_port()
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self._numbers = itertools.count()

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="milterd-postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=milterd", "--encoding=UTF8", "data")
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "-D", "data", "-m", "fast")

    def new_database(self, encoding="UTF8"):
        """The URL of an empty database."""
        name = f"store{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://milterd@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)
