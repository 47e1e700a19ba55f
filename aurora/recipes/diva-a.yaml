# DIVA-A on grey Gaussian noise of σ = 25, in a short run.
extends: leaderboard
model: {network: diva-a, options: {width: 64, interaction: true, hamiltonian: true}}
