"""Continuing from an imitator with PPO and the true reward."""

from typing import Any

from stable_baselines3 import PPO
from stable_baselines3.common.type_aliases import GymEnv

from sb3_ilcr.algorithms.imitation import ImitationAlgorithm
from sb3_ilcr.checkpoints.normalization import restore_normalization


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
