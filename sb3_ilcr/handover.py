"""Going on in stock SB3 with the true reward: PPO from an imitator, or SAC from the demonstrations."""

from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv

from sb3_ilcr.algorithms.imitation import ImitationAlgorithm
from sb3_ilcr.buffers import ExpertBuffer
from sb3_ilcr.checkpoints.normalization import restore_normalization
from sb3_ilcr.demos import Demonstrations, ExpertData
from sb3_ilcr.demos.live_env import describe_env


def to_ppo(model: ImitationAlgorithm, env: GymEnv, critic_steps: int = 20_000, **kwargs: Any) -> PPO:
    """
    Make a stock PPO model that acts as ``model`` does, ready to ``learn`` from the env's own reward.

    A cloned policy collapses when a critic that knows nothing of the new reward steers it, or trains the layers that
    they share. So the critic gets layers of its own and learns first, and the policy then takes small steps.

    :param model: A trained model, which is left as it is
    :param env: The env, with the wrappers that the model was trained under. Its ``VecNormalize`` is added if missing.
    :param critic_steps: The env steps in which only the critic learns
    :param kwargs: Arguments for ``PPO``, in place of these cautious ones
    """
    source = model.cloner
    env = restore_normalization(model, model._wrap_env(env))
    cautious = {"learning_rate": 1e-4, "clip_range": 0.1, "target_kl": 0.01, "n_steps": 256, "n_epochs": 4}
    policy_kwargs = model.policy_kwargs | {"share_features_extractor": False}
    ppo = PPO(type(source), env, policy_kwargs=policy_kwargs, **{"device": model.device, **cautious, **kwargs})
    policy = ppo.policy
    policy.load_state_dict(source.state_dict())
    policy.init_weights(policy.value_net, gain=0.01)

    policy.requires_grad_(False)
    for part in (policy.vf_features_extractor, policy.mlp_extractor.value_net, policy.value_net):
        part.requires_grad_(True)
    ppo.learn(critic_steps)
    policy.requires_grad_(True)
    return ppo


def fill_replay_buffer(model: OffPolicyAlgorithm, expert_data: ExpertData) -> int:
    """
    Put demonstrations, with their rewards, into the replay buffer of SAC, TD3, DQN or the like.

    :param model: A model with an env, to which the demonstrations are converted
    :param expert_data: Anything that ``Demonstrations.load`` takes
    :return: The number of steps added. It is a multiple of the number of envs, and leaves out any step whose next
        observation was not recorded.
    """
    if model.env is None or model.replay_buffer is None:
        raise ValueError("The model needs an env, to which the demonstrations are converted.")
    demos = Demonstrations.load(expert_data, env=describe_env(model.env))
    if any(each.rewards is None for each in demos.episodes):
        raise ValueError("The demonstrations hold no rewards, which the critic needs. Record them with the env's.")
    buffer, n_envs = ExpertBuffer(demos, model.env), model.n_envs
    rewards = np.concatenate([np.asarray(each.rewards) for each in demos.episodes])
    if len(rewards) != len(buffer):
        raise ValueError("Conversion changed the demonstrations' steps, so their rewards no longer go with them.")
    indices = buffer.transition_indices[len(buffer.transition_indices) % n_envs :]
    if len(indices) > model.replay_buffer.buffer_size * n_envs:
        raise ValueError(f"The demonstrations' {len(indices)} steps need a buffer_size of at least that.")
    # The replay buffer holds observations from before VecNormalize, and Box actions from -1 to 1.
    replay: Any = model.replay_buffer
    normalizer = model.get_vec_normalize_env()
    with patch.object(normalizer, "norm_obs", False) if normalizer else nullcontext():
        for rows in indices.reshape(n_envs, -1).T:
            actions, (following, terminated) = buffer.actions[rows], buffer.transitions(rows)
            if isinstance(model.action_space, spaces.Box):
                actions = model.policy.scale_action(actions)
            last = buffer.step_indices[rows] + 1 == buffer.episode_lengths[rows]
            infos = [{"TimeLimit.truncated": each} for each in last & ~terminated]
            replay.add(buffer.observations(rows), following, actions, rewards[rows], last, infos)
    return len(indices)
