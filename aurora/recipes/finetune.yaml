# Adapts the built-in model to your camera in minutes, from pairs in data/noisy and data/clean.
fetch:
  datasets: []
  folders:
    camera: {noisy: data/noisy, clean: data/clean}
model: {network: unet, options: {}, start_from: builtin}
prepare: {patch: 64}
mix:
  camera: {source: camera, weight: 1}
optimizer: {lr: 0.0005}
tune: {enabled: false}
train: {steps: 600, batch_size: 8, patch: 64, validate_every: 100}
