"""Opening a model's demonstrations, and making sure that they are still the ones that it was trained on."""

from typing import Any

from stable_baselines3.common.type_aliases import GymEnv

from sb3_ilcr.buffers import ExpertBuffer
from sb3_ilcr.buffers.expert import BUNDLED_DEMOS
from sb3_ilcr.checkpoints.references import resolve
from sb3_ilcr.checkpoints.saving import Checkpointed
from sb3_ilcr.demos import Demonstrations
from sb3_ilcr.demos.bundled import bundled_scores, load_bundled
from sb3_ilcr.demos.live_env import describe_env


class Demonstrated(Checkpointed):
    """The part of ``ImitationAlgorithm`` that holds its demonstrations."""

    expert_data: Any
    held_out_data: Any
    n_demos: int | None
    subsample: int
    columns: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._expert_buffer: ExpertBuffer | None = None
        self._held_out_buffer: ExpertBuffer | None = None
        #: The fingerprint of the demonstrations, and the arguments that they were read with
        self._trained_on: dict[str, Any] | None = None
        #: The content of ``expert_data``, if the constructor had to read it
        self._already_read: Demonstrations | None = None

    @property
    def expert_buffer(self) -> ExpertBuffer:
        """The demonstrations, converted for the env on first use."""
        if self._expert_buffer is None:
            selection = {"n_demos": self.n_demos, "columns": self.columns}
            read, self._already_read = self._already_read, None
            buffer = self._open("expert_data", read, subsample=self.subsample, **(selection if read is None else {}))
            if (before := self._trained_on) is not None:
                again = buffer if before["selection"] == selection else self._open("expert_data", **before["selection"])
                if self._fingerprint(again) != before["content"]:
                    named = f" ({self.expert_data})" if isinstance(self.expert_data, str) else ""
                    raise ValueError(
                        f"The demonstrations{named} differ from those that the model was trained on. To train on them "
                        f"all the same, name them with {self._advice('expert_data')}."
                    )
            self._trained_on = {"content": self._fingerprint(buffer), "selection": selection}
            self._expert_buffer = buffer
        return self._expert_buffer

    @property
    def held_out_buffer(self) -> ExpertBuffer | None:
        """The held-out demonstrations, if there are any."""
        self._open_all()
        return self._held_out_buffer

    def _fingerprint(self, buffer: ExpertBuffer) -> str:
        # Bundled games are replayed, and their last bits vary between machines. The replay has its own check.
        return f"{buffer.n_steps} bundled steps" if is_bundled(self.expert_data) else buffer.digest

    def _open_all(self) -> ExpertBuffer:
        """Open the demonstrations, which are returned, and any held-out ones."""
        buffer = self.expert_buffer
        if self._held_out_buffer is None and (self.held_out_data is not None or "held_out_data" in self._lost):
            spare = self._spare_bundled(buffer) if is_bundled(self.held_out_data) else None
            held_out = self._open("held_out_data", spare, columns=self.columns)
            if shared := set(held_out.episode_digests) & set(buffer.episode_digests):
                raise ValueError(
                    f"{len(shared)} episode(s) of held_out_data are also in expert_data, so they are not held out. "
                    "Pass other episodes, such as those of Demonstrations.split(), or held_out_data=None."
                )
            self._held_out_buffer = held_out
        return buffer

    def _spare_bundled(self, buffer: ExpertBuffer) -> Demonstrations | None:
        if self.env is None or not is_bundled(self.expert_data):
            return None
        env_id = str(describe_env(self.env).env_id)
        if (n_spare := len(bundled_scores(env_id)) - buffer.n_demos) == 0:
            raise ValueError("Training uses every bundled game, so none is left to hold out. Lower n_demos.")
        return load_bundled(env_id, min(n_spare, BUNDLED_DEMOS), skip=buffer.n_demos)

    def _open(self, argument: str, content: Demonstrations | None = None, **selection: Any) -> ExpertBuffer:
        """Convert the demonstrations that an argument names, or their ``content`` if that is at hand."""
        name, advice = type(self).__name__, f"Pass them again with {self._advice(argument)}."
        if self.env is None:
            raise ValueError(f"Training needs an env. Pass one with {name}.load(path, env=env) or set_env(env).")
        try:
            if getattr(self, argument) is None and argument in self._lost:
                setattr(self, argument, resolve(self._lost[argument], {"start": self._start_folder}))
            if (source := getattr(self, argument) if content is None else content) is not None:
                return ExpertBuffer(source, self.env, device=self.device, verbose=self.verbose, **selection)
        except FileNotFoundError as error:
            if not self._restored:
                raise
            raise FileNotFoundError(f"The checkpoint's demonstrations have moved. {advice} ({error})") from error
        if self._restored:
            raise ValueError(f"A checkpoint holds no demonstrations, and this model's were not files. {advice}")
        raise ValueError(
            f'{name} needs expert_data: a file, a dict of arrays or "bundled". `sb3-ilcr record` makes some.'
        )

    def _advice(self, argument: str) -> str:
        return f"{type(self).__name__}.load(path, env=env, {argument}=...)"

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._expert_buffer = self._held_out_buffer = None

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_expert_buffer", "_held_out_buffer", "_already_read"]


def is_bundled(source: Any) -> bool:
    """Whether a source of demonstrations is the word "bundled"."""
    return isinstance(source, str) and source == "bundled"
