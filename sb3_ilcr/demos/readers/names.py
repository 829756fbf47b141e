"""What people call each part of a recording."""

import re
from functools import lru_cache
from typing import NamedTuple

_NAMES = {
    "obs": "obs observation ob obse obs_old old_obs obs_t cur_obs current_obs state current_state cur_state old_state "
    "state_t s_t s o",
    "actions": "action act ac action_t a_t a",
    "next_obs": "next_obs next_observation next_ob next_obse obs_new new_obs obs_next observation_next new_observation "
    "obs_tp1 next_state new_state state_next next_s s_next s_prime",
    "rewards": "reward rew next_reward r_t r",
    "terminations": "termination terminals terminated is_terminal is_terminated next_terminated",
    "truncations": "truncation timeout truncated time_out is_truncated next_truncated time_limit_truncated",
    "dones": "episode_terminal done terminal is_done next_done episode_end end_of_episode",
    "not_dones": "not_done",
    "episode_starts": "episode_start is_first new_episode",
    "is_last": "is_last",
    "episode": "episode episode_id episode_index episode_idx episode_number episode_num episode_no episode_nr ep ep_id "
    "ep_idx ep_num eps_id trial trial_id trial_number traj traj_id traj_idx traj_index traj_num trajectory "
    "trajectory_id trajectory_index rollout rollout_id demo demo_id run_id game_id",
    "step": "step step_id step_index step_idx step_number step_num timestep time_step frame_index",
    "lengths": "length episode_length ep_length ep_len traj_length traj_len trajectory_length path_length seq_len len",
    "indices": "indices",
    "success": "is_success success next_success successes infos_is_success info_is_success infos_success info_success",
}
# The usual names of each role, best first. Case, separators and a plural "s" do not matter.
NAMES = {role: tuple(names.split()) for role, names in _NAMES.items()}
VECTORS = ("obs", "next_obs", "actions")
FLAGS = ("episode_starts", "terminations", "truncations", "dones", "not_dones", "is_last")
_RANKS = {name: (role, rank) for role, names in NAMES.items() for rank, name in enumerate(names)}


class Name(NamedTuple):
    """
    What a name says about its column.

    :param role: A key of ``NAMES``
    :param rank: How far down that role's names it is
    :param key: The entry of a Dict observation, as in ``obs.arm``
    :param number: Its place in a vector, as in ``obs_2``
    :param word: Its name in a vector, as in ``obs_speed``
    """

    role: str
    rank: int
    key: str = ""
    number: int | None = None
    word: str = ""


def plain_name(name: object) -> str:
    """One spelling for ``Next State``, ``nextState`` and ``next.state``."""
    return re.sub(r"[-\s./_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name).strip())).lower()


def _rank_of(name: str) -> tuple[str, int] | None:
    word = plain_name(name)
    stem = re.sub(r"^(expert|demo|all)_|_(list|array|data|buf|buffer|batch)$", "", word)
    singulars = [w[:-1] for w in (word, stem) if w.endswith("s") and len(w) > 2]
    return next((_RANKS[w] for w in (word, stem, *singulars) if w in _RANKS), None)


def role_of(name: str) -> str | None:
    """The role that a whole name stands for."""
    found = _rank_of(name)
    return found[0] if found else None


@lru_cache(maxsize=2**16)
def parse_name(name: str) -> Name | None:
    """Read a name that is a role's, or that starts with the name of a vector."""
    name = name.strip()
    if found := _rank_of(name):
        return Name(*found)
    if moved := re.fullmatch(r"(.+)[_ ]next", name, re.IGNORECASE):
        name = f"next_{moved[1]}"
    for cut in reversed([match.start() for match in re.finditer(r"(?<=[^\W\d_])[-_./\s\[\d]", name[:40])]):
        found, rest = _rank_of(name[:cut]), name[cut:]
        if found is None or found[0] not in VECTORS:
            continue
        if numbered := re.fullmatch(r"[-_./\s\[]*(\d+)\]?", rest):
            return Name(*found, number=int(numbered[1]))
        if cut < 3 or rest[0].isdigit():  # "a_x" is more likely an acceleration
            return None
        if rest[0] in "./" and found[0] != "actions":
            return Name(*found, key=rest[1:])
        return Name(*found, word=plain_name(rest.strip("-_./ []")))
    return None
