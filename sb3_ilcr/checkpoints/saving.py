"""Saving a model, and every way back in: ``load``, ``set_parameters`` and ``set_env``."""

import io
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr
from stable_baselines3.common.type_aliases import GymEnv

from sb3_ilcr.checkpoints.archive import Archive, ZipSource
from sb3_ilcr.checkpoints.migration import match_anchor, migrate
from sb3_ilcr.checkpoints.normalization import (
    Normalization,
    normalization_record,
    restore_normalization,
    saved_normalization,
)
from sb3_ilcr.checkpoints.references import refer, resolve
from sb3_ilcr.common.files import atomic_write
from sb3_ilcr.common.observations import parts
from sb3_ilcr.envs import policy_shapes

#: The attributes that may name the user's files
_PATHS = ("expert_data", "held_out_data", "tensorboard_log")
#: What training has found out, beside the weights
_LEARNED = (
    *("pretrained", "_n_cloned", "_given", "energy_threshold", "disagreement_threshold"),
    *("_n_lifetime_steps", "_return_variance", "_reward_spread", "_steps_per_end", "_gap"),
)
#: The policy's arguments that decide what its weights mean
_LAYOUT = ("features_extractor_class", "net_arch", "activation_fn", "n_bins", "offset_logits", "fit_inputs")
_NETWORK = ("observation_space", "policy_kwargs", "_layout")
_NORMALIZATION = ("_normalization", "_n_updates", "_last_original_obs", "learning_starts", "n_envs")


class Checkpointed(BaseAlgorithm):
    """The part of ``ImitationAlgorithm`` that saves and restores it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.pretrained = False
        #: The gradient steps that each network has taken in an unfinished cloning
        self._n_cloned: dict[str, int] = {}
        #: The modules whose weights came from ``set_parameters``, which pre-training leaves as they are
        self._given: list[str] = []
        #: Whether the network's layout came from a checkpoint
        self._restored = False
        #: The entries of ``policy_kwargs`` that were chosen for the user
        self._layout: dict[str, Any] = {}
        self._normalization: dict[str, Any] = {}
        self._start_folder = Path.cwd()
        #: A checkpoint's references to files that were not found when it was loaded
        self._lost: dict[str, Any] = {}

    @classmethod
    def _algorithm(cls) -> str:
        """The name of the nearest class of this package, so that a user's subclass reads its parent's zips."""
        return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_ilcr."))

    @classmethod
    def _wrote(cls, archive: Archive) -> bool:
        if archive.names_algorithm:
            return archive.algorithm == cls._algorithm()
        return archive.algorithm in [base.__name__ for base in cls.__mro__]

    @property
    def _has_learned(self) -> bool:
        return bool(self.pretrained or self._n_cloned or self._given)

    def _built_layout(self) -> dict[str, Any]:
        """What the network was built with beyond the user's arguments, so that it is rebuilt alike."""
        if self.policy_class not in self.policy_aliases.values():
            return self._layout  # A user's own policy class may fix these arguments itself
        network = self.cloner  # type: ignore[attr-defined]
        return {name: getattr(network, name) for name in _LAYOUT if name not in self.policy_kwargs} | self._layout

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), *_PATHS, "_restored", "_start_folder", "_lost"]

    def save(self, path: ZipSource, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save an SB3 zip without the demonstrations. An earlier file is replaced only by a whole one."""
        exclude, starts = set(exclude or ()), {"start": self._start_folder}
        if isinstance(path, str | os.PathLike):
            path = Path(path if Path(path).suffix else f"{path}.zip").expanduser()
            starts["checkpoint"] = path.resolve().parent
        references = {name: refer(getattr(self, name), starts) or self._lost.get(name) for name in _PATHS}
        more = {
            "_references": {name: each for name, each in references.items() if each and name not in exclude},
            "_layout": self._built_layout(),
        }
        if self.env is not None:
            more["_normalization"] = normalization_record(self, Normalization.of(self.env))
        super().save(plain := io.BytesIO(), exclude, include)
        archive = Archive(plain)
        if not isinstance(path, Path):
            return archive.write(path, self._algorithm(), more)  # type: ignore[arg-type]
        with atomic_write(path) as file:
            archive.write(file, self._algorithm(), more)

    @classmethod
    def load(
        cls,
        path: ZipSource,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Any:
        """
        Load a checkpoint, as in SB3. Its demonstrations are opened, and compared with those that it was trained on,
        when training needs them. An env is given the ``VecNormalize`` statistics that the model was trained under.

        :param kwargs: Attributes to change, such as ``expert_data`` to train on other data, or ``use_bfloat16``
        """
        archive = Archive(path)
        if not cls._wrote(archive):
            raise cls._not_ours(archive)
        data = archive.attributes(custom_objects=custom_objects)
        migrate(data, cls)
        data["policy_kwargs"] = _policy_kwargs(data, kwargs)
        data["_shared"] = {name: each for name, each in data["_shared"].items() if name not in kwargs}
        if env is not None:
            env = cls._wrap_env(env, data["verbose"])
            if data.get("_offline") and policy_shapes(env.observation_space) == policy_shapes(
                data["observation_space"]
            ):
                data["observation_space"] = env.observation_space  # The demonstrations did not show its bounds
        named = {name: value for name, value in (custom_objects or {}).items() if name in _PATHS} | kwargs
        found = saved_paths(archive)
        lost = {name: each for name, each in data.pop("_references", {}).items() if name not in {*found, *named}}
        # SB3 takes saved attributes from custom_objects, and new ones only as keywords.
        added = {name: value for name, value in data.items() if name not in archive}
        changes = added | found | named | {"_restored": True, "_lost": lost}
        if "expert_data" in named:
            changes["_trained_on"] = None
        model = super().load(archive.for_sb3(), env, device, data, print_system_info, force_reset, **changes)
        vars(model).pop("_references", None)
        # SB3 restores the weights through set_parameters, which cannot know how far they were trained.
        model.pretrained, model._given = kwargs.get("pretrained", data["pretrained"]), data.get("_given", [])
        if model.env is not None and env is not None and model._has_learned:
            model._use_env(restore_normalization(model, model.env, saved=True))
        return model

    @classmethod
    def _not_ours(cls, archive: Archive) -> ValueError:
        if (algorithm := archive.algorithm) is None:
            return ValueError(
                f"{archive.name} was not saved by {cls.__name__} but by another library, such as stock SB3. Load it "
                "with the class that saved it, and imitate it with `sb3-ilcr record`. To give PPO a cloned policy, "
                "train one here and pass it to sb3_ilcr.handover.to_ppo."
            )
        return ValueError(
            f"{archive.name} is a checkpoint of {algorithm}, not of {cls.__name__}. Load it with {algorithm}.load, or "
            f"start from its policy with {cls.__name__}(...).set_parameters(path, exact_match=False)."
        )

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As in SB3. The env is given the ``VecNormalize`` statistics that the model was trained under."""
        env = self._wrap_env(env, self.verbose)
        super().set_env(restore_normalization(self, env) if self._has_learned else env, force_reset)

    def _use_env(self, env: Any) -> None:
        """Take an env that has gained a wrapper, unless it is the same."""
        if env is not self.env:
            self.env = env
            self.set_env(env)

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """
        As in SB3, and ``learn`` then goes on from these weights rather than pre-training over them.

        A checkpoint also brings its network's layout, its thresholds and its normalisation. With
        ``exact_match=False`` it may be another algorithm's, such as BC's, whose policy is then the start.
        """
        if isinstance(load_path_or_dict, dict):
            return self._set_weights(load_path_or_dict, exact_match, device)
        archive = Archive(load_path_or_dict)
        _, params, _ = load_from_zip_file(archive.for_sb3(), load_data=False, device=device)
        if archive.algorithm is None:
            return self._set_weights(params, exact_match, device)
        if exact_match and not self._wrote(archive):
            raise self._not_ours(archive)
        if "SQIL" in (archive.algorithm, self._algorithm()) and not self._wrote(archive):
            raise ValueError(f"{archive.name} is {archive.algorithm}'s, and SQIL shares no weights with the others.")
        saved = archive.attributes((*_LEARNED, *_NETWORK, *_NORMALIZATION))
        migrate(saved, type(self))
        self._take_layout(saved)
        wanted = self._get_torch_save_params()[0]
        own = match_anchor({name: state for name, state in params.items() if name in wanted}, wanted)
        if self._wrote(archive):
            super().set_parameters(own, exact_match, device)
            self._n_cloned, self._given = {}, []
            for name in saved.keys() & _LEARNED:
                setattr(self, name, saved[name])
        else:
            self._set_weights(own, exact_match, device)
        source = SimpleNamespace(**saved, policy=self.policy)
        if self.env is None:
            self._normalization = normalization_record(self, saved_normalization(source))
        elif self._has_learned:
            self._use_env(restore_normalization(source, self.env))
        if hasattr(self, "_reward_envs"):
            self._reward_envs: Any = None  # They hold the networks and the running means from before

    def _take_layout(self, saved: dict[str, Any]) -> None:
        """Rebuild the networks if the checkpoint's have other arguments, or take a Dict's entries in another order."""
        if policy_shapes(saved["observation_space"]) != policy_shapes(self.observation_space):
            raise ValueError(
                f"The checkpoint takes observations in {saved['observation_space']}, not {self.observation_space}."
            )
        users = {name: value for name, value in self.policy_kwargs.items() if name not in self._layout}
        policy_kwargs = saved.get("_layout", {}) | saved["policy_kwargs"] | users
        keys = list(parts(saved["observation_space"]))
        if policy_kwargs != self._built_layout() | self.policy_kwargs or keys != list(parts(self.observation_space)):
            if isinstance(self.observation_space, spaces.Dict):
                self.observation_space = spaces.Dict([(key, self.observation_space[key]) for key in keys])
            self._layout = {name: value for name, value in policy_kwargs.items() if name not in users}
            self.policy_kwargs, self._restored = policy_kwargs, True
            self._setup_model()

    def _set_weights(self, params: dict[str, Any], exact_match: bool, device: th.device | str) -> None:
        """Take weights whose history is unknown. They count as trained unless their optimiser has never stepped."""
        params = match_anchor(params, self._get_torch_save_params()[0])
        super().set_parameters(params, exact_match, device)
        if not params.get("policy.optimizer", {}).get("state", True):
            return
        modules = [name for name in self.get_parameters() if isinstance(recursive_getattr(self, name), th.nn.Module)]
        whole = [name for name in modules if params.get(name, {}).keys() >= getattr(self, name).state_dict().keys()]
        if whole == modules or not self.pretrained:
            self.pretrained, self._given = False, sorted({*self._given, *whole})


def _policy_kwargs(data: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """The saved arguments. Of those that the user gives, which this takes from ``changes``, one may differ."""
    saved, given = data.get("_layout", {}) | data["policy_kwargs"], dict(changes.pop("policy_kwargs", None) or {})
    if "use_bfloat16" in changes:
        given["use_bfloat16"] = changes.pop("use_bfloat16")
    if differing := [
        name for name in given.keys() - {"use_bfloat16"} if name not in saved or saved[name] != given[name]
    ]:
        raise ValueError(
            f"policy_kwargs cannot change the checkpoint's {', '.join(sorted(differing))}. It has {saved}, and only "
            "use_bfloat16 can differ."
        )
    return saved | given


def saved_paths(archive: Archive) -> dict[str, Any]:
    """The demonstrations and the log folder that a checkpoint names, less those that cannot be found."""
    found = archive.attributes(_PATHS) if not archive.names_algorithm else {}
    starts = ({} if archive.path is None else {"checkpoint": archive.path.resolve().parent}) | {"start": Path.cwd()}
    for name, reference in archive.attributes(["_references"]).get("_references", {}).items():
        with suppress(FileNotFoundError):
            found[name] = resolve(reference, starts)
    return {name: path for name, path in found.items() if path is not None}
