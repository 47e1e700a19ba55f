# Grey images with Gaussian noise of σ = 25: the classic benchmark, scored on Set12 and BSD68.
fetch: {datasets: [bsd400, set12, bsd68]}
prepare: {channels: 1, patch: 60, validation_patches: 40}
mix:
  bsd400: {source: bsd400, weight: 1, noise: {kind: gaussian, sigma: 25}}
tune: {enabled: false}
train: {steps: 9000, batch_size: 8, patch: 40, loss: squared, schedule: hold, validate_every: 500}
compute: {workers: 1}  # so that batch norm sees the whole batch
