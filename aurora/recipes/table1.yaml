# For `python -m aurora.study`: the paper's comparison of optimisers, on a far shorter schedule.
fetch: {datasets: [cbsd432, polyu, cc15]}
prepare: {scales: [1.0], validation_patches: 24}
model: {options: {width: 32, init: identity}}
mix:
  cbsd432: {source: cbsd432, weight: 1, noise: {kind: gaussian, sigma: [0, 55]}}
  polyu: {source: polyu, weight: 1}
optimizer: {beta: 5000, momentum: 0.9, basis: taps}
tune: {trials: 4, steps: 100, first_check: 100, alpha: null, beta: [200, 20000]}
train: {steps: 400, batch_size: 8, loss: squared, freeze_norm_after: 1.0, validate_every: 400}
compute: {workers: 1}
