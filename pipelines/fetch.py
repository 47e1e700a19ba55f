"""Check the settings and the services, then find, check and split the images."""

from collections import Counter

from aurora import stages


def fetch(settings: stages.Settings) -> str:
    stages.check_services(settings)
    stages.check_own_code(settings)
    images = stages.find_images(settings)
    stages.save_images(images)
    stages.save_other_inputs(settings)

    counts = Counter(image.split for image in images)
    return (
        f"Found {counts['train']} training, {counts['validation']} validation and "
        f"{counts['test']} test images in {', '.join(settings.fetch.names)}."
    )


if __name__ == "__main__":
    stages.run_stage(fetch)
