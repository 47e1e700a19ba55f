# DnCNN on grey Gaussian noise of σ = 25, in a short run.
extends: leaderboard
model: {network: dncnn, options: {width: 64, depth: 17}}
