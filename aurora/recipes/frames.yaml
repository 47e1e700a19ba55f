# Learns from repeated frames of still scenes in data/noisy: a subfolder or a stack for each scene.
extends: noisy-only
fetch:
  folders:
    noisy: {noisy: data/noisy, frames: true}
train: {steps: 800, batch_size: 8, validate_every: 100}
