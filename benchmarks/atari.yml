# The Atari table: sb3-ilcr benchmark benchmarks/atari.yml --out benchmarks/results
envs: [PongNoFrameskip-v4, BreakoutNoFrameskip-v4, SpaceInvadersNoFrameskip-v4]
steps: 500_000
blocks:
  - {algos: [ilcr, bc, gail], n_demos: [3], seeds: [11, 12, 13]}
  - {algos: [constant, dril, sqil], n_demos: [3], seeds: [11]}
  - {algos: [ilcr, bc, gail], n_demos: [1, 10], seeds: [11]}
