"""Pictures of one episode."""

from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np

from sb3_ilcr.common.files import atomic_write
from sb3_ilcr.common.observations import parts
from sb3_ilcr.demos import Demonstrations, EnvInfo
from sb3_ilcr.demos.conversion.checks.dynamics import state_of

_MIN_IMAGE_SIDE = 16
_GIF_HEIGHT = 250
# The tasks whose observation holds their whole state, so that they can be drawn again from it
_DRAWN_IDS: dict[str | None, str] = {
    "Acrobot": "Acrobot-v1",
    "CartPole": "CartPole-v1",
    "MountainCar": "MountainCar-v0",
    "Pendulum": "Pendulum-v1",
}


def episode_frames(episode: Demonstrations, env_id: str | None = None) -> Iterator[np.ndarray]:
    """
    An episode as uint8 images: its observations if they are images, or else drawings of a classic control task.

    :param episode: Demonstrations of one episode
    :param env_id: The task to draw; by default the recording's
    """
    arrays = list(parts(episode.episodes[0].obs).values())
    for obs in arrays:
        if obs.ndim in (3, 4, 5) and sorted(obs.shape[1:])[-2] >= _MIN_IMAGE_SIDE:
            yield from _images(obs)
            return
    task = (EnvInfo(env_id) if env_id else episode.env or EnvInfo()).task
    if task not in _DRAWN_IDS:
        raise ValueError(
            f"A GIF needs images as observations, or --env naming one of {', '.join(map(str, _DRAWN_IDS))}."
        )
    with gym.make(_DRAWN_IDS[task], render_mode="rgb_array") as env:
        if [obs.shape[1:] for obs in arrays] != [env.observation_space.shape]:
            raise ValueError(f"A GIF of {task} needs its own observations, of shape {env.observation_space.shape}.")
        env.reset()
        for obs in arrays[0]:
            env.unwrapped.state = state_of(obs, task)  # type: ignore[attr-defined]
            yield np.asarray(env.render())


def _images(obs: np.ndarray) -> Iterator[np.ndarray]:
    """The newest frame of each observation, whatever its channel order and range, enlarged by a whole factor."""
    obs = obs[:, -1] if obs.ndim == 5 else obs
    obs = obs if obs.ndim == 4 else obs[..., None]
    obs = np.moveaxis(obs, 1, -1) if obs.shape[1] < min(obs.shape[2:]) else obs
    obs = obs[..., -3:] if obs.shape[-1] % 3 == 0 else obs[..., -1:]
    low, high = (0.0, 255.0) if obs.dtype == np.uint8 else (float(obs.min()), float(obs.max()))
    zoom = max(1, round(_GIF_HEIGHT / obs.shape[1]))
    for frame in obs:
        pixels = (frame - low) * (255 / ((high - low) or 1))
        yield pixels.round().astype(np.uint8).repeat(zoom, axis=0).repeat(zoom, axis=1)


def plot_energy(energies: np.ndarray, threshold: float, title: str, path: Path) -> None:
    """Plot the energy of each step beside the threshold, in the format that the path's suffix names."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    above = energies > threshold
    axes.plot(energies, linewidth=1, label="energy")
    axes.axhline(threshold, color="black", linestyle="--", linewidth=1, label=f"threshold ({threshold:.3g})")
    outside = f"outside the expert's states ({above.mean():.0%} of steps)"
    axes.plot(np.flatnonzero(above), energies[above], ".", color="tab:red", markersize=4, label=outside)
    axes.set(title=title, xlabel="Step", ylabel="Energy (lower is more like the expert)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="lower center", bbox_to_anchor=(0.5, 0), ncol=3, frameon=False)
    figure.get_layout_engine().set(rect=(0, 0.08, 1, 0.92))  # type: ignore[union-attr, call-arg]
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png")
