"""What people call each part of a recording."""

import re
from functools import lru_cache

# The usual names of each role, best first, in lower case and without a plural "s"
NAMES = {
    role: tuple(names.split())
    for role, names in {
        "obs": "obs observation ob obse obs_old old_obs obs_t cur_obs current_obs state current_state cur_state "
        "old_state state_t s_t s o",
        "actions": "action act ac acs action_t a_t a",
        "next_obs": "next_obs next_observation next_ob next_obse obs_new new_obs obs_next observation_next "
        "new_observation obs_tp1 obs2 next_state new_state state_next next_s s_next s_prime s2 o2",
        "rewards": "reward rew next_reward r_t r",
        "terminations": "termination terminated terminal is_terminal is_terminated next_terminated absorbing",
        "truncations": "truncation truncated timeout time_out is_truncated next_truncated",
        "dones": "done episode_terminal is_done next_done episode_end end_of_episode last",
        "episode_starts": "episode_start is_first new_episode first",
        "is_last": "is_last",
        "episode": "episode episode_id episode_index episode_idx episode_number episode_num episode_no episode_nr ep "
        "ep_id ep_idx ep_num eps_id trial trial_id trial_number traj traj_id traj_idx traj_index traj_num trajectory "
        "trajectory_id trajectory_index rollout rollout_id demo demo_id run_id game_id",
        "step": "step step_id step_index step_idx step_number step_num timestep time_step frame_index t",
        "lengths": "length episode_length ep_length ep_len traj_length traj_len trajectory_length path_length seq_len",
        "indices": "indices",
        "success": "is_success success next_success successe succeeded",
    }.items()
}
_RANKS = {name: (role, rank) for role, names in NAMES.items() for rank, name in enumerate(names)}


@lru_cache(maxsize=4096)
def rank_of(name: str) -> tuple[str, int] | None:
    """The role that a name stands for in any spelling, and how far down that role's list it is."""
    word = re.sub(r"[-\s./_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())).lower()
    stem = re.sub(r"^(expert|demo|all)_|_(list|array|data|buf|buffer|batch)$", "", word)
    return next((_RANKS[w] for w in (word, word.removesuffix("s"), stem, stem.removesuffix("s")) if w in _RANKS), None)


def role_of(name: str) -> str | None:
    """The role that a name stands for."""
    found = rank_of(name)
    return found[0] if found else None
