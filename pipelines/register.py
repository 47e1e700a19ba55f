"""Register the model in MLflow once, and let it compete for the alias `champion`."""

from aurora import stages


def register(settings: stages.Settings) -> str:
    registration = stages.register_model(stages.load_trained(), settings)
    verdict = stages.hold_contest(registration, settings)

    done = "Registered" if registration.is_new else "Already registered as"
    lines = [f"{done} {settings.model_name} version {registration.version.version}."]
    if verdict:
        lines.append(f"On the validation data it {verdict}.")
    return "\n".join([*lines, *stages.describe_champion(settings)])


if __name__ == "__main__":
    stages.run_stage(register)
