# Robot tasks and grids: sb3-ilcr benchmark benchmarks/tasks.yml
# It needs the `tasks` extra. A script plays fresh demonstrations for each seed.
algos: [ilcr, bc, mse]
seeds: [57, 58, 59]
fresh_demos: true
steps: 200_000
eval_episodes: 50
envs:
  sb3_ilcr.benchmark.tasks:ilcr/PickAndPlace-v0:
    expert_data: {demonstrator: "sb3_ilcr.benchmark.tasks:pick_and_place"}
  sb3_ilcr.benchmark.tasks:ilcr/TwoWays-v0:
    expert_data: {demonstrator: "sb3_ilcr.benchmark.tasks:go_round"}
  sb3_ilcr.benchmark.tasks:ilcr/DoorKey-v0:
    expert_data: {demonstrator: "sb3_ilcr.benchmark.tasks:open_door"}
  sb3_ilcr.benchmark.tasks:ilcr/Reacher-v0:
    expert_data: {demonstrator: "sb3_ilcr.benchmark.tasks:reach"}
  sb3_ilcr.benchmark.tasks:ilcr/ClumsyLander-v0:
    expert_data: {demonstrator: "sb3_ilcr.benchmark.tasks:land_clumsily"}
variants:
  ilcr-short: {algo: ilcr, steps: 60_000}
blocks:
  - envs: [sb3_ilcr.benchmark.tasks:ilcr/PickAndPlace-v0, sb3_ilcr.benchmark.tasks:ilcr/TwoWays-v0]
    n_demos: [25]
  - envs: [sb3_ilcr.benchmark.tasks:ilcr/DoorKey-v0]
    n_demos: [20]
  - envs: [sb3_ilcr.benchmark.tasks:ilcr/Reacher-v0, sb3_ilcr.benchmark.tasks:ilcr/ClumsyLander-v0]
    n_demos: [10]
  - envs: [sb3_ilcr.benchmark.tasks:ilcr/ClumsyLander-v0]
    n_demos: [10]
    algos: [ilcr-short]
