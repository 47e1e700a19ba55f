"""A training run that is long enough to disturb, and a way to read its output meanwhile."""

STEPS = 900
NO_SEARCH = {"tune": {"enabled": False}, "train": {"steps": STEPS, "validate_every": 300}}
#: A search begins with the optimiser's own settings, so this trains as `NO_SEARCH` does.
ONE_TRIAL = NO_SEARCH | {"tune": {"trials": 1, "lr": None, "alpha": None}}


def follow(project, *command):
    """Start `command`, and return it with a function that gives its output so far."""
    log = project.folder.with_suffix(".log")
    with log.open("w") as output:
        return project.start(*command, output=output), log.read_text
