# For `aurora reconstruct`: DnCNN on grey Gaussian noise of any σ up to 60.
extends: dncnn
mix:
  bsd400: {source: bsd400, weight: 1, noise: {kind: gaussian, sigma: [0, 60]}}
train: {steps: 1500, loss: balanced, validate_every: 500}
evaluate: {noise: {kind: gaussian, sigma: 25}}
