"""The paper's equations, and the forms that replace them by default, as pure tensor functions."""

from collections.abc import Iterable

import torch as th
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector


def energy(logits: th.Tensor) -> th.Tensor:
    """
    Eq. 5. Summing over dimensions equals one logsumexp over every joint action.

    :param logits: Raw logits of (batch, dimension, class)
    """
    return -logits.logsumexp(-1).sum(-1)


def bc_loss(logits: th.Tensor, targets: th.Tensor) -> th.Tensor:
    """
    Eq. 2 as the cross-entropy of the whole action.

    :param logits: Raw logits of (batch, dimension, class)
    :param targets: The expert's class probabilities, in the same shape
    """
    return -(targets * logits.log_softmax(-1)).sum((1, 2)).mean()


def prior_loss(parameters: Iterable[th.Tensor], n_samples: int) -> th.Tensor:
    """A standard normal prior's negative log-density, shared among the samples of a mean loss such as Eq. 2."""
    return parameters_to_vector(parameters).square().sum() / (2 * n_samples)


def sparsity_loss(weight: th.Tensor, n_samples: int) -> th.Tensor:
    """The group lasso over a linear layer's inputs, shared among the samples as :func:`prior_loss` is."""
    return weight.norm(dim=0).sum() / n_samples


def ratio_energy_loss(expert: th.Tensor, learner: th.Tensor) -> th.Tensor:
    """Eq. 6: the negative log of the expert's share of the density, given the energies of P and N."""
    return th.cat([-expert, -learner]).logsumexp(0) - (-expert).logsumexp(0)


def logistic_energy_loss(expert: th.Tensor, learner: th.Tensor) -> th.Tensor:
    """Eq. 6 for each state against a fixed energy of zero, so that one confident state cannot satisfy it."""
    return (F.softplus(expert).mean() + F.softplus(-learner).mean()) / 2


def ratio_contrastive_loss(queries: th.Tensor, keys: th.Tensor, classes: th.Tensor) -> th.Tensor:
    """
    Eq. 7, with each product exponentiated and the negative log of each action's ratio, averaged over dimensions.

    :param queries: ``q(s) W_c`` for P and then N
    :param keys: ``z(s)`` for the same states
    :param classes: The expert's actions as (len(P), dimension)
    """
    scores = (queries * keys).sum(1)
    log_shares = scores.log_softmax(0)[: len(classes)]
    same = classes.T[:, :, None] == classes.T[:, None]
    counts = same.sum(-1)
    log_ratios = log_shares.where(same, -th.inf).logsumexp(-1) - counts.log()
    # Each of an action's states holds its ratio, so dividing by their number counts it once.
    return -(log_ratios / counts).sum(-1).mean()


def matching_contrastive_loss(
    queries: th.Tensor, keys: th.Tensor, classes: th.Tensor, temperature: float = 0.1
) -> th.Tensor:
    """
    Each query picks among all keys by cosine. A learner's state should pick its own, and an expert's state those of
    the expert's states with its action, in proportion to the dimensions that agree.

    The first arguments are those of :func:`ratio_contrastive_loss`.

    :param temperature: The softmax's temperature
    """
    similarities = F.normalize(queries, dim=1) @ F.normalize(keys, dim=1).T / temperature
    positives = th.eye(len(keys), device=keys.device)
    positives[: len(classes), : len(classes)] = (classes[:, None] == classes).float().mean(-1)
    return F.cross_entropy(similarities, positives / positives.sum(1, keepdim=True))


def consistency_loss(logits: th.Tensor, target_logits: th.Tensor, temperature: float = 0.7) -> th.Tensor:
    """
    Eq. 2 for states that have no expert action, with the target network's sharpened choice in its place.

    :param logits: The policy's, for augmented states
    :param target_logits: The target's, for the same states with less hidden
    :param temperature: Below 1, it makes the target's choice more decided
    """
    return bc_loss(logits, (target_logits / temperature).softmax(-1))


def clipped_policy_loss(log_ratio: th.Tensor, advantages: th.Tensor, clip_range: float) -> th.Tensor:
    """PPO's surrogate, given the log of new over old action probabilities."""
    ratio = log_ratio.exp()
    return -th.min(advantages * ratio, advantages * ratio.clamp(1 - clip_range, 1 + clip_range)).mean()


ENERGY_LOSSES = {"logistic": logistic_energy_loss, "ratio": ratio_energy_loss}
CONTRASTIVE_LOSSES = {"matching": matching_contrastive_loss, "ratio": ratio_contrastive_loss}
