# For `aurora leaderboard`: the gaussian recipe, cut to a few minutes for each network.
extends: gaussian
fetch: {datasets: [bsd400, set12]}
train: {steps: 600, validate_every: 300}
