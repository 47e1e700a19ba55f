# The paper's own recipe, for a GPU: blind Gaussian noise on CBSD432, and PolyU's real pairs.
# docs/results.md in Aurora's manual lists where it departs from the paper.
fetch: {datasets: [cbsd432, polyu, cc15]}
prepare: {patch: 60, scales: [1.0, 0.9, 0.8, 0.7], validation_patches: 24}
model: {options: {width: 64, init: dudenet}}
mix:
  cbsd432: {source: cbsd432, weight: 1, noise: {kind: gaussian, sigma: [0, 55]}}
  polyu: {source: polyu, weight: 1}
optimizer: {name: gpf, lr: 0.01, alpha: 0.1, beta: 20, momentum: 0.9, projection: arctan, basis: taps}
tune: {trials: 16, steps: 2000, first_check: 500, lr: [0.001, 0.1], alpha: null, beta: [1, 10000]}
train:
  steps: 210000
  batch_size: 128
  patch: 41
  loss: squared
  schedule: steps
  warmup_steps: 0
  ema: 0
  freeze_norm_after: 1.0
  validate_every: 3000
evaluate: {whole_sets: [polyu]}
