"""Train with the search's winner, continuing from the last checkpoint if there is one."""

from aurora import stages


def train(settings: stages.Settings) -> str:
    search = stages.load_search()
    job = stages.with_optimizer(stages.training_job(settings), search["best"])
    model, history = stages.train_model(job, settings, search)
    stages.save_trained(model, history)

    kept = f"Kept step {model.provenance['steps']:,}: {stages.describe_validation(model)}"
    return f"Trained {job.train.steps:,} steps. {kept}."


if __name__ == "__main__":
    stages.run_stage(train)
