"""The default feature extractors."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn import functional as F


class PooledCNN(BaseFeaturesExtractor):
    """
    A small CNN with two outputs: a global maximum, which sees where things are relative to each other and so
    generalises from few examples, and a dense layer, which sees where they are on the screen.

    :param observation_space: A channel-first image space
    :param features_dim: The number of features
    """

    def __init__(self, observation_space: spaces.Box, features_dim: int = 256) -> None:
        super().__init__(observation_space, features_dim)
        # Pooling after stride-1 convolutions loses less of a small object's position than strides do.
        self.trunk = nn.Sequential(
            nn.Conv2d(observation_space.shape[0], 16, 8, stride=4, padding=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.MaxPool2d(3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 64, 3, padding=1),
            nn.MaxPool2d(3, stride=2, padding=1),
            nn.ReLU(inplace=True),
        )
        with th.no_grad():
            n_flat = self.trunk(th.zeros(1, *observation_space.shape)).numel()
        self.relative = nn.Conv2d(64, 128, 3, padding=1)
        self.absolute = nn.Linear(n_flat, 128)
        self.head = nn.Sequential(nn.ReLU(), nn.LayerNorm(256), nn.Linear(256, features_dim), nn.ReLU())

    def forward(self, images: th.Tensor) -> th.Tensor:
        maps = self.trunk(images)
        relative = F.max_pool2d(self.relative(maps), maps.shape[2:]).flatten(1)
        absolute = self.absolute(maps.permute(0, 2, 3, 1).flatten(1))
        return self.head(th.cat([relative, absolute], dim=1))


class PooledCombinedExtractor(BaseFeaturesExtractor):
    """
    For Dict observations: a ``PooledCNN`` for each image, joined with the other entries.

    :param observation_space: The Dict space
    :param cnn_output_dim: The number of features of each image
    :param normalized_image: Whether images are floats that need no scaling
    """

    def __init__(self, observation_space: spaces.Dict, cnn_output_dim: int = 128, normalized_image: bool = False):
        images = {
            key for key, space in observation_space.items() if is_image_space(space, normalized_image=normalized_image)
        }
        sizes = (
            cnn_output_dim if key in images else get_flattened_obs_dim(space)
            for key, space in observation_space.items()
        )
        super().__init__(observation_space, sum(sizes))
        self.keys = list(observation_space)
        self.extractors = nn.ModuleList(
            PooledCNN(space, cnn_output_dim) if key in images else nn.Flatten()  # type: ignore[arg-type]
            for key, space in observation_space.items()
        )

    def forward(self, inputs: dict[str, th.Tensor]) -> th.Tensor:
        return th.cat([extract(inputs[key]) for key, extract in zip(self.keys, self.extractors, strict=True)], dim=1)
