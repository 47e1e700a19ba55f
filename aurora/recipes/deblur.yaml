# Undoes a Gaussian blur of width 1.6 in grey images. For camera shake, use `kind: motion`.
extends: leaderboard
mix:
  bsd400: {source: bsd400, weight: 1, noise: {kind: blur, width: 1.6, sigma: 2}}
train: {steps: 400, loss: balanced, validate_every: 200}
