"""The history of delivered mail, and what commands and pages set."""

from milterd.store.schema import Index, Migration, Table

MIGRATION = Migration(
    tables={
        "history": Table(
            {"id": int, "mailbox": str, "outcome": str, "message": bytes, "searched": str},
            ("id",),
            backed_up=False,
            user_column="mailbox",
        ),
        "history_details": Table({"id": int, "details": str}, ("id",), backed_up=False),
        "actions": Table(
            {"mailbox": str, "message": bytes, "action": str, "noted": int},
            ("mailbox", "message"),
            backed_up=False,
            user_column="mailbox",
        ),
        "sender_entries": Table(
            {"mailbox": str, "entry": str, "list": str}, ("mailbox", "entry"), user_column="mailbox"
        ),
        "user_settings": Table(
            {"mailbox": str, "threshold": float, "files_spam": int}, ("mailbox",), user_column="mailbox"
        ),
    },
    indexes=[Index("history_by_mailbox", "history", ("mailbox", "id"))],
)
