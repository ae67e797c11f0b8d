"""The errors that a user can act on. The command line prints them as one line, with no traceback."""


class MilterdError(Exception):
    """Its text names the file or setting at fault, and the cause."""


class ConfigError(MilterdError):
    """A setting, a rule or another file that an administrator writes is wrong."""


class StoreError(MilterdError):
    """The store cannot be opened, read or written."""


class NoStoreError(StoreError):
    """There is no store where the settings say."""


class NewerStoreError(StoreError):
    """A later release wrote the store."""
