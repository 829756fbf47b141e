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
  # learning_rate falls from 0.0001 to a twentieth of that. lin_0.0001 would fall to 0.
  pretrain_steps: 5000
  expert_reward: 5.0
  buffer_size: 16000
  batch_size: 64
  gamma: 0.9
  train_freq: 4
  target_update_interval: 2000

CartPole-v1: &control
  policy: MlpPolicy
  expert_data: bundled
  n_envs: 8
  n_timesteps: 200000
  # learning_rate falls from 0.001 to a twentieth of that. lin_0.001 would fall to 0.
  pretrain_steps: 2000
  expert_reward: 1.0
  buffer_size: 100000
  batch_size: 128
  gamma: 0.98
  train_freq: 4
  target_update_interval: 1000

Acrobot-v1: *control
MountainCar-v0: *control
LunarLander-v3: *control

# Any other env gets the defaults that suit its spaces. It needs --hyperparams "expert_data:'demos.npz'".
default:
  policy: MlpPolicy
  expert_data: bundled
  n_envs: 8
  n_timesteps: 200000
