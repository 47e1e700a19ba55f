"""What a finished run hands on: the model, and its curves."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from aurora import __version__
from aurora.networks.weights import IMAGE_DIGITS, Model, weights_digest
from aurora.sources.licences import imported_in
from aurora.training.checkpoints import History
from aurora.training.config import Job
from aurora.training.learner import Tensors, initial_network
from aurora.training.optimizers import rate_factor


def trained_model(
    job: Job,
    best: Tensors,
    history: History,
    credits: Iterable[str],
    key: str | None = None,
    images: Iterable[str] = (),
    signatures: Iterable[str] = (),
) -> Model:
    """`images` are the SHA-256 digests of the files that it was trained on.

    `signatures` are their encoded landmarks, by which copies and crops are recognized.
    """
    network = initial_network(job)
    network.load_state_dict(best)
    score = history.scores[history.best_step]

    elders = {"parent": job.start, "teacher": job.teacher and job.teacher.model}
    known = {role: elder for role, elder in elders.items() if elder}

    def with_inherited(name: str, own: Iterable[str]) -> list[str]:
        return sorted(set(own).union(*(elder.provenance.get(name, []) for elder in known.values())))

    provenance = {
        "key": key or job.key,
        "aurora_version": __version__,
        "data_hash": job.dataset.digest,
        "sources": with_inherited("sources", job.dataset.sources),
        "credits": with_inherited("credits", credits),
        "images": with_inherited("images", (digest[:IMAGE_DIGITS] for digest in images)),
        "signatures": with_inherited("signatures", signatures),
        "optimizer": asdict(job.optimizer),
        "settings": job.settings(),
        "steps": history.best_step,
        **score.measure.named(round(score.value, 4), round(score.input_value, 4), "validation_"),
    }
    for role, elder in known.items():
        provenance[role] = {
            "weights": weights_digest(elder.network),
            "sources": elder.provenance.get("sources", []),
            "imported_from": imported_in(elder.provenance),
        }
    dataset = job.dataset
    facts = dataset.scale, dataset.symmetric, dataset.scaling
    return Model(network.eval(), dataset.task, provenance, *facts)


def curves(job: Job, history: History) -> dict[str, Any]:
    return {
        "steps_per_epoch": job.dataset.patches / job.train.batch_size,
        "best_step": history.best_step,
        "batches": batch_rows(job, history.step, history.losses),
        "validations": [{"step": step, **score.record()} for step, score in history.scores.items()],
    }


def batch_rows(job: Job, last_step: int, losses: list[float]) -> list[dict[str, float]]:
    """The loss and learning rate of the steps that end at `last_step`."""
    return [
        {"step": done + 1, "loss": loss, "lr": job.optimizer.lr * rate_factor(job.train, done)}
        for done, loss in enumerate(losses, last_step - len(losses))
    ]
