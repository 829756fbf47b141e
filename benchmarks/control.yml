# The control table: sb3-ilcr benchmark benchmarks/control.yml
envs:
  LunarLander-v3: {subsample: 5}
  CartPole-v1: {subsample: 20}
  Acrobot-v1: {subsample: 5}
  MountainCar-v0: {subsample: 5}
algos: [ilcr, bc, gail, dril, sqil, constant]
n_demos: [1]
seeds: [51, 52, 53]
steps: 200_000
