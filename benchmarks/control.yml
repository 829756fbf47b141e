# The control table: sb3-ilcr benchmark benchmarks/control.yml
# Each seed learns from the bundled episode of its own number. The defaults were tuned on episodes 0 to 9.
envs:
  LunarLander-v3: {subsample: 5}
  CartPole-v1: {subsample: 20}
  Acrobot-v1: {subsample: 5}
  MountainCar-v0: {subsample: 5}
algos: [ilcr, bc, gail, dril, sqil, constant]
n_demos: [1]
seeds: [10, 11, 12, 13, 14]
fresh_demos: true
steps: 200_000
