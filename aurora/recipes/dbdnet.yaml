# DBDnet on grey Gaussian noise of σ = 25, in a short run.
extends: leaderboard
model: {network: dbdnet, options: {width: 64, module: B}}
