"""All that a project's stage files may import. These names stay from release to release."""

from aurora.search.space import with_optimizer
from aurora.settings import Settings
from aurora.stages.evaluating import (
    load_trained,
    save_reports,
    score_agreements,
    score_rivals,
    score_sets,
)
from aurora.stages.fetching import (
    check_own_code,
    check_services,
    find_images,
    save_images,
    save_other_inputs,
)
from aurora.stages.preparing import cut_shards, learning_images
from aurora.stages.registering import describe_champion, hold_contest, register_model
from aurora.stages.running import run_stage
from aurora.stages.training import describe_validation, save_trained, train_model
from aurora.stages.tuning import load_search, save_search, search_optimizer
from aurora.workflow.jobs import training_job

__all__ = [
    "Settings",
    "check_own_code",
    "check_services",
    "cut_shards",
    "describe_champion",
    "describe_validation",
    "find_images",
    "hold_contest",
    "learning_images",
    "load_search",
    "load_trained",
    "register_model",
    "run_stage",
    "save_images",
    "save_other_inputs",
    "save_reports",
    "save_search",
    "save_trained",
    "score_agreements",
    "score_rivals",
    "score_sets",
    "search_optimizer",
    "train_model",
    "training_job",
    "with_optimizer",
]
