# Continuous actions from one episode: sb3-ilcr benchmark benchmarks/hopper.yml
# The episode is the first that `sb3-ilcr record` took from a PPO agent, trained with RL Zoo for 1.2M steps.
envs: [Hopper-v4]
expert_data: data/hopper.npz
algos: [ilcr, bc]
n_demos: [1]
seeds: [51, 52]
steps: 500_000
