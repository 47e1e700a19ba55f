"""A model as a file that works without the project: ONNX, or safetensors with a model card."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from aurora.base.files import whole_file
from aurora.base.partials import scratch_folder
from aurora.base.permissions import restrict_permissions
from aurora.builtin import BUILTIN
from aurora.networks.weights import Model, save_model, weights_digest
from aurora.pages.model_card import model_card
from aurora.sources.licences import sources_of
from aurora.workflow.addresses import version_address
from aurora.workflow.references import default_reference, is_registered, resolve


@dataclass(frozen=True)
class Export:
    model: Model
    label: str
    #: Its lineage if it is registered, and otherwise what its file tells.
    facts: dict[str, Any]
    #: Whether the reference is `builtin`, of whose two models `model` is that for photographs.
    is_builtin_pair: bool = False

    @classmethod
    def of(cls, ref: str | None) -> "Export":
        name, reason = default_reference() if ref is None else (ref, "")
        if is_registered(name):
            from aurora.workflow.lineage import lineage_of

            facts = lineage_of(version_address(name))
            label = "models:/{name}/{version}".format(**facts)
            return cls(resolve(label)[0], label, facts)
        model, label = resolve(name)
        network = model.network
        described: dict[str, Any] = {
            "network": network.name,
            "options": network.options,
            "task": model.task,
            "images": None,  # A file has only their digests, and not their splits.
            "scaling": model.scaling.to_json(),
        }
        described |= {"channels": network.channels, "weights": weights_digest(network)}
        facts = model.provenance | described | sources_of(model.provenance)
        return cls(model, label + reason, facts, name == BUILTIN)

    @property
    def identity(self) -> dict[str, Any]:
        """What the file says of itself, so that it can be traced to the registry."""
        return {key: self.facts[key] for key in ("name", "version", "licence") if key in self.facts}

    def write_mlflow_model(self, directory: Path, sources: list[Path]) -> None:
        """`directory` appears complete or not at all, and is no more readable than `sources`."""
        from aurora.adapters.mlflow.model import save_pyfunc

        with scratch_folder(directory.parent) as staging_directory:
            save_pyfunc(self.model, staged := staging_directory / "model", self.is_builtin_pair)
            restrict_permissions([staged], sources)
            staged.rename(directory)

    def write_with_card(self, path: Path, card: Path) -> None:
        provenance = self.model.provenance | {"exported_as": self.identity}
        save_model(replace(self.model, provenance=provenance), path)
        title = (
            "{name} version {version}".format(**self.facts) if "name" in self.facts else path.stem
        )
        with whole_file(card) as partial:
            partial.write_text(model_card(title, path.name, self.facts), "utf-8")
