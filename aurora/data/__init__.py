"""From image files to batches: sources, splits, patches, shards and the stream."""
