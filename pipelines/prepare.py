"""Cut the training and validation images into shards of patches."""

from aurora import stages


def prepare(settings: stages.Settings) -> str:
    manifest = stages.cut_shards(stages.learning_images(), settings)

    patches = sum(shard.rows for source in manifest.sources.values() for shard in source.train)
    return f"Wrote {patches:,} training patches in {len(manifest.shard_names())} shards."


if __name__ == "__main__":
    stages.run_stage(prepare)
