# DIVA on grey Gaussian noise of any σ from 5 to 40, in a short run.
extends: diva
mix:
  bsd400: {source: bsd400, weight: 1, noise: {kind: gaussian, sigma: [5, 40]}}
train: {steps: 1200, loss: balanced}
evaluate: {noise: {kind: gaussian, sigma: 25}}
