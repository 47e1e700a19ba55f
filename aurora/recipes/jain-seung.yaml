# Jain and Seung's network on grey Gaussian noise of σ = 25, in a short run.
extends: leaderboard
model: {network: jain-seung, options: {}}
optimizer: {lr: 0.03}  # sigmoids need larger weights than ReLUs, and learn little at the usual rate
train: {steps: 2000, validate_every: 500}
