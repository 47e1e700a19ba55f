# The U-Net on grey Gaussian noise of σ = 25, in a short run.
extends: leaderboard
model: {network: unet, options: {}}
