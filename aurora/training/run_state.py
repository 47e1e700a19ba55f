"""Where a search or a training run keeps its state."""

import json
from dataclasses import dataclass
from typing import Self

from aurora.base.files import fingerprint
from aurora.base.stores import Store

#: Releases 0.1 and 0.2 wrote it, and named their runs in MLflow after the code that it records.
_EARLIER_RECORD = "run.json"


@dataclass(frozen=True)
class Run:
    store: Store
    #: Names the run in MLflow and in the model's provenance.
    key: str

    @classmethod
    def open(cls, runs: Store, key: str) -> Self:
        store = runs / key
        if _EARLIER_RECORD in store.names():
            key = fingerprint(key, json.loads(store.read(_EARLIER_RECORD))["code"])
        return cls(store, key)
