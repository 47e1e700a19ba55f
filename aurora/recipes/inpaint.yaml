# Fills in grey images that have lost half their pixels at random.
extends: leaderboard
mix:
  bsd400: {source: bsd400, weight: 1, noise: {kind: missing, share: 0.5}}
train: {steps: 900, validate_every: 300}
