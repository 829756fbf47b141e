# These values equal the constructor's defaults, which docs/defaults.md lists in full.
# Any constructor argument can be added here, or passed with --hyperparams.

atari:
  env_wrapper:
    - sb3_ilcr.ale.FastAtariWrapper
  env_kwargs:
    repeat_action_probability: 0.25
    frameskip: 1
  frame_stack: 4
  policy: CnnPolicy
  expert_data: bundled
  n_envs: 8
  n_timesteps: 500000
  # learning_rate falls from 0.0005 to a twentieth of that. lin_0.0005 would fall to 0.
  pretrain_steps: 5000
  n_steps: 64
  batch_size: 128
  n_epochs: 1
  gamma: 0.98
  gae_lambda: 0.9
  ent_coef: 0.01
  end_coef: 4.0
  anchor_coef: 0.05
  anchor_gap_coef: 0.05
  bc_coef: 0.2
  n_members: 5
  ensemble_steps: 2000
  reward_quantile: 0.02

CartPole-v1: &control
  policy: MlpPolicy
  expert_data: bundled
  n_envs: 8
  n_timesteps: 200000
  # learning_rate falls from 0.001 to a twentieth of that. lin_0.001 would fall to 0.
  pretrain_steps: 2000
  n_steps: 128
  batch_size: 256
  n_epochs: 5
  gamma: 0.98
  gae_lambda: 0.9
  ent_coef: 0.005
  end_coef: 1.0
  anchor_coef: 0.1
  anchor_gap_coef: 0.1
  bc_coef: 0.4
  n_members: 5
  ensemble_steps: 1000
  reward_quantile: 0.02

Acrobot-v1: *control
MountainCar-v0: *control
LunarLander-v3: *control

# Any other env gets the defaults that suit its spaces. It needs --hyperparams "expert_data:'demos.npz'".
default:
  policy: MlpPolicy
  expert_data: bundled
  n_envs: 8
  n_timesteps: 200000
