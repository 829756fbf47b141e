# BC takes no env steps. Its n_timesteps equals its gradient steps, which spaces the evaluations of -optimize.
# The hyperparameters are the constructor's defaults, which suit the kind of observation: see sb3_ilcr/defaults.py.
# Add any of them here, or pass them with --hyperparams.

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
  n_timesteps: 5000

# Any other env. Those without bundled demonstrations need --hyperparams "expert_data:'demos.npz'".
default: &vectors
  policy: MlpPolicy
  expert_data: bundled
  n_envs: 1
  n_timesteps: 2000

CartPole-v1: *vectors
Acrobot-v1: *vectors
MountainCar-v0: *vectors
LunarLander-v3: *vectors
