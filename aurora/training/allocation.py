"""Sizes that `auto` took from the machines, stored so that a resumed run keeps them."""

import json

from aurora.base.errors import AuroraError
from aurora.base.stores import Store

FORMAT_VERSION = 1


def read_allocation(store: Store, name: str) -> int | None:
    """Return the count stored under `name`, or None if there is none yet."""
    if (file_name := f"allocation-{name}.json") not in store.names():
        return None
    try:
        record = json.loads(store.read(file_name))
        if record["format_version"] > FORMAT_VERSION:
            raise AuroraError(f"{store}/{file_name} is from a newer release; upgrade Aurora")
        return int(record["count"])
    except (ValueError, KeyError, TypeError):
        raise AuroraError(f"{store}/{file_name} is corrupted; delete it") from None


def write_allocation(store: Store, name: str, count: int) -> None:
    record = {"format_version": FORMAT_VERSION, "count": count}
    store.write(f"allocation-{name}.json", json.dumps(record).encode())
