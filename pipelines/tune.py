"""Search for the optimiser's lr, alpha and beta."""

from aurora import stages


def tune(settings: stages.Settings) -> str:
    search = stages.search_optimizer(stages.training_job(settings), settings)
    stages.save_search(search)

    if not (trials := search["trials"]):
        return "The search is off; training will use the optimizer's own settings."
    winner = ", ".join(f"{name} {value:.4g}" for name, value in search["best"].items())
    diverged = sum(trial["status"] == "diverged" for trial in trials)
    return f"Best of {len(trials)} trials ({diverged} diverged): {winner}."


if __name__ == "__main__":
    stages.run_stage(tune)
