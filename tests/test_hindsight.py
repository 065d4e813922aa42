"Hindsight experience replay."

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import learn

import rlnb


class BitFlip(gym.Env):
    "Flip bits until they match the goal, which ends the episode. Every other step pays -1."

    def __init__(self, size=10):
        bits, self.size, self.action_space = spaces.MultiBinary(size), size, spaces.Discrete(size)
        self.observation_space = spaces.Dict(achieved_goal=bits, desired_goal=bits)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.float32((achieved_goal != desired_goal).any(-1))

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.array_equal(achieved_goal, desired_goal)

    def observe(self):
        return dict(achieved_goal=self.bits.copy(), desired_goal=self.goal)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.bits, self.goal), self.time = self.np_random.integers(2, size=(2, self.size), dtype=np.int8), 0
        return self.observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.time += 1
        goals = self.bits, self.goal, {}
        reward, terminated = float(self.compute_reward(*goals)), self.compute_terminated(*goals)
        return self.observe(), reward, terminated, self.time == 2 * self.size, {}


@pytest.mark.slow
def test_hindsight_solves_what_chance_does_not():
    agent = rlnb.DQN(BitFlip, her=True, n_step=1, gamma=0.9, exploration_steps=2000, warmup_steps=200)
    assert (agent.evaluate(50)["length"] < 20).mean() < 0.1
    learn(agent, 8000)
    assert (agent.evaluate(50)["length"] < 20).mean() > 0.9
    assert np.isfinite(agent.train()).all()


def test_a_run_does_not_depend_on_its_chunks(tmp_path):
    whole, split = (rlnb.DQN(BitFlip, her=True, warmup_steps=130, num_envs=3, hidden=[8]) for _ in range(2))
    learn(whole, 300)
    for steps in 141, 9, 150:
        learn(split, steps)
    assert whole.state == split.state and whole.state.update_step > 70
    split.save(tmp_path)
    with pytest.raises(ValueError, match="her=True needs an environment"):
        rlnb.load(tmp_path).train()
    assert rlnb.load(tmp_path, BitFlip).train() == whole.train()


@pytest.mark.parametrize("settings", [dict(n_step=4), dict(memory="gru", sequence_length=5, burn_in=2)])
def test_a_row_has_one_goal_and_ends_at_it(settings):
    env = BitFlip(6)
    agent, rng = rlnb.DQN(env, her=True, replay_buffer_size=128, **settings), np.random.default_rng(0)
    for seed in range(20):  # The ring wraps round.
        (obs, _), ended = env.reset(seed=seed), False
        while not ended:
            next_obs, reward, terminated, truncated, _ = env.step(action := rng.integers(6))
            agent.deposit(obs, action, reward, next_obs, terminated, truncated)
            obs, ended = next_obs, terminated or truncated
        agent.end_episode()
    updater = agent.trainer.updater
    steps, start = updater.sample_relabelled(500, updater.sampler.get_shape()[1]), updater.margins[0]
    (achieved, desired, _), mask = steps.next_obs, steps.mask
    is_success = (achieved == desired).all(-1) & mask
    assert (desired == desired[start])[mask].all() and (desired == steps.obs[1])[mask].all()
    assert (steps.reward == is_success - 1.0)[mask].all() and steps.terminated[is_success].all()
    assert not mask[start + 1 :][steps.terminated[start:-1]].any()
    assert is_success[start:, :400].any(0).mean() > 0.5 > is_success[start:, 400:].any(0).mean()


@pytest.mark.slow
def test_a_recurrent_agent_learns_with_hindsight():
    agent = rlnb.DQN(partial(BitFlip, 8), her=True, memory="gru", sequence_length=4, n_step=1, gamma=0.9)
    learn(agent, 8000)
    assert (agent.evaluate(50)["length"] < 16).mean() > 0.9


def test_what_hindsight_needs_is_named():
    class Unbatched(BitFlip):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return -np.float32((achieved_goal != desired_goal).any())

    class NoReward(gym.Env):
        observation_space, action_space = BitFlip().observation_space, BitFlip().action_space

    with pytest.raises(ValueError, match="with the method compute_reward"):
        rlnb.DQN(NoReward, her=True)
    with pytest.raises(ValueError, match="priority_exponent=0"):
        rlnb.DQN(BitFlip, her=True, priority_exponent=0.5)
    agent = rlnb.DQN(env := Unbatched(), her=True)
    agent.deposit(env.reset(seed=0)[0], 0, -1, env.step(0)[0])
    agent.end_episode()
    with pytest.raises(ValueError, match="one reward for each row"):
        agent.train()
