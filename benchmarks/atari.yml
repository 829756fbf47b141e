# The Atari table: sb3-ilcr benchmark benchmarks/atari.yml
envs:
  - BreakoutNoFrameskip-v4
  - SpaceInvadersNoFrameskip-v4
  - PongNoFrameskip-v4
  - MsPacmanNoFrameskip-v4
  - SeaquestNoFrameskip-v4
  - FishingDerbyNoFrameskip-v4
  - SkiingNoFrameskip-v4
steps: 500_000
variants:
  no-energy-loss: {algo: ilcr, energy_coef: 0}
  no-contrastive-loss: {algo: ilcr, contrastive_coef: 0}
blocks:
  - {algos: [ilcr, bc, gail], n_demos: [3], seeds: [11, 12, 13]}
  - {algos: [constant, dril, sqil], n_demos: [3], seeds: [11]}
  - {algos: [ilcr, bc, gail], n_demos: [1, 10], seeds: [11]}
  - algos: [no-energy-loss, no-contrastive-loss, paper-form]
    envs: [BreakoutNoFrameskip-v4, PongNoFrameskip-v4]
    seeds: [11]
