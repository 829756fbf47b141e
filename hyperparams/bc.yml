# BC takes no env steps. Its n_timesteps equals its gradient steps, which spaces the evaluations of -optimize.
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
  n_envs: 1
  n_timesteps: 10000
  pretrain_steps: 10000
  learning_rate: 0.001
  batch_size: 64
  prior_coef: 0.0
  sparsity_coef: 0.0
  cutout: 0.38
  motion_dropout: 0.25

CartPole-v1: &control
  policy: MlpPolicy
  expert_data: bundled
  n_envs: 1
  n_timesteps: 2000
  pretrain_steps: 2000
  learning_rate: 0.005
  batch_size: 64
  prior_coef: 0.1
  sparsity_coef: 0.3
  cutout: 0.0
  motion_dropout: 0.0

Acrobot-v1: *control
MountainCar-v0: *control
LunarLander-v3: *control

# Any other env gets the defaults that suit its spaces. It needs --hyperparams "expert_data:'demos.npz'".
default:
  policy: MlpPolicy
  expert_data: bundled
  n_envs: 1
  n_timesteps: 2000
