# A demonstrator who lets the pole fall: sb3-ilcr benchmark benchmarks/falling.yml
# It pushes toward the side that the pole leans to, from the resets with seeds 0 to 2.
envs: [CartPole-v1]
expert_data: data/falling.npz
algos: [ilcr, constant]
seeds: [51, 52]
steps: 100_000
