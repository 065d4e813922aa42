"Every way to give an environment, and every kind of space."

import threading
import time
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from helpers import Counter, Sampler, get_stored_field, learn, make_small_agent

import rlnb


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")  # Gymnasium's originals draw the same advice.
@pytest.mark.parametrize("name", [name for name in gym.registry if name.startswith("rlnb/")])
def test_gymnasium_accepts_the_compiled_environments(name):
    check_env(gym.make(name).unwrapped)


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1"])
def test_ports_match_their_originals(name):
    ours, original = gym.make(f"rlnb/{name}"), gym.make(name)
    assert ours.spec.max_episode_steps == original.spec.max_episode_steps
    assert (ours.observation_space, ours.action_space) == (original.observation_space, original.action_space)
    for seed in range(5):
        np.testing.assert_allclose(ours.reset(seed=seed)[0], original.reset(seed=seed)[0], atol=1e-7)
        original.action_space.seed(seed)
        expected = [False] * 4
        while not any(expected[2:]):
            action = original.action_space.sample()
            expected = original.step(action)[:4]
            np.testing.assert_allclose(np.hstack(ours.step(action)[:4]), np.hstack(expected), atol=1e-5)


def test_the_compiled_path_steps_as_gymnasium_does():
    agent, original = make_small_agent("DDPG", num_envs=2), gym.make("Pendulum-v1").unwrapped
    history = learn(agent, 800)
    obs, action, reward, next_obs = (
        get_stored_field(agent, name) for name in ("obs/0", "action", "reward", "next_obs/0")
    )
    for index, (cos, sin, velocity) in enumerate(obs):
        original.state = np.arctan2(sin, cos), velocity
        expected = np.hstack(original.step(2 * action[index])[:2])
        np.testing.assert_allclose([*next_obs[index], reward[index]], expected, atol=1e-4)
    np.testing.assert_allclose(sorted(history["return"]), sorted(reward.reshape(4, 200).sum(1)), rtol=1e-5)


def assert_counts(agent):
    history = learn(agent, 60)
    assert (history[["return", "length"]] == 3).all().all() and len(history) == 20
    pairs = np.hstack([get_stored_field(agent, "obs/0"), get_stored_field(agent, "next_obs/0")])
    assert pairs.tolist() == [[0, 1], [1, 2], [2, 3]] * 20
    assert agent.evaluate(3).to_numpy().tolist() == [[3, 3]] * 3


@pytest.mark.parametrize("in_dict", [False, True])
@pytest.mark.parametrize("mode", [*AutoresetMode, "factory", "instance"])
def test_only_real_transitions_are_learned(mode, in_dict):
    env = make = partial(Counter, in_dict=in_dict)
    if mode != "factory":
        env = make() if mode == "instance" else SyncVectorEnv([make] * 2, autoreset_mode=mode)
    assert_counts(make_small_agent("RDPG", env, num_envs=2))


def test_environments_in_other_processes():
    envs = AsyncVectorEnv([Counter] * 2, context="spawn")
    assert_counts(make_small_agent("RDPG", envs))
    envs.close()


def test_one_ending_clears_one_memory():
    agent = make_small_agent("RDPG", SyncVectorEnv([partial(Counter, 3), partial(Counter, 9)]))
    learn(agent, 6)
    for name in "carry/0", "carry/1", "last_action":
        ended, running = agent.state.rollout[name]
        assert not ended.any() and running.all()


NESTED = spaces.Dict(
    [("b", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 2])])),
     ("a", spaces.Dict(z=spaces.Box(-1, 1, (), np.float64), y=spaces.MultiDiscrete([[2, 3]], start=[[5, -1]])))]
)  # fmt: skip


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(
    "space", [spaces.Discrete(3, start=-1), spaces.Box(-5, 5, (2, 2), np.int16), NESTED], ids=str
)
@pytest.mark.slow(unless="Dict")
def test_any_observation_space(space, vector, tmp_path):
    agent = make_small_agent(
        "DDPG", SyncVectorEnv([partial(Sampler, space)] * 2) if vector else Sampler(space)
    )
    learn(agent, 60)
    agent.save(tmp_path)
    obs = space.sample()
    np.testing.assert_array_equal(rlnb.load(tmp_path).act(obs), agent.act(obs))
    many = gym.vector.utils.batch_space(space, 3).sample()
    assert agent.act(many).shape == (3, 2) and agent.state.update_step > 0


def test_discrete_codes_differ():
    agent = make_small_agent("DDPG", Sampler(spaces.Discrete(3, start=-1)))
    assert len(np.unique(agent.act([-1, 0, 1]), axis=0)) == 3


def test_key_order_does_not_matter():
    agent, obs = make_small_agent("DDPG", Sampler(NESTED)), NESTED.sample()
    reordered = {"a": dict(reversed(obs["a"].items())), "b": obs["b"]}
    np.testing.assert_array_equal(agent.act(reordered), agent.act(obs))
    with pytest.raises(ValueError, match=r"obs\['a'\] lacks the key 'y'"):
        agent.act({"a": {"z": 0.0}, "b": obs["b"]})


@pytest.mark.slow
def test_images_stay_bytes_and_are_scaled_once():
    images = spaces.Box(0, 255, (64, 64, 3), np.uint8)
    agent = make_small_agent("DDPG", Sampler(images), normalize_observations=True, train_batch_size=4)
    learn(agent, 24)
    assert get_stored_field(agent, "obs/0").dtype == np.uint8 and agent.state.update_step == 2
    obs = np.stack([images.sample() for _ in range(4)])
    pixels = np.float32(obs / 255).reshape(4, -1)
    action = np.tanh(agent.actor_net(agent.actor_net.encode(pixels)))
    q = agent.critic_net(agent.critic_net.encode(pixels), action)
    np.testing.assert_allclose(agent.act(obs), action, atol=1e-5)
    before = agent.state.params["actor/encoder/0"]
    metrics = agent.update(obs=obs, next_obs=obs, action=action, reward=np.ones(4), terminated=np.zeros(4))
    assert metrics["q"] == pytest.approx(np.mean(q * agent.learner.statistics.get_reward_unit()), abs=1e-5)
    assert (agent.state.params["actor/encoder/0"] != before).any()


class Peak(Counter):
    action_space = spaces.Box(2, 6, (1,))

    def step(self, action):
        return self.observe(), -(float(action[0] - 2.5) ** 2), True, False, {}


def test_bounds_that_are_not_centred():
    agent = rlnb.DDPG(Peak(), hidden=(32, 32), warmup_steps=300)
    learn(agent, 300)
    assert 0.4 < np.mean(get_stored_field(agent, "action") > 0) < 0.6
    learn(agent, 2000)
    assert agent.act([0.0]) == pytest.approx(2.5, abs=0.2)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-np.inf, np.inf, (1,)),
        spaces.Box(0, np.inf, (1,)),
        spaces.Box(0, np.inf, (1,), int),
        spaces.Discrete(2),
    ],
)
def test_actions_without_a_bounded_range_are_refused(space):
    with pytest.raises(ValueError, match="DDPG needs Box actions with finite bounds"):
        rlnb.DDPG((spaces.Discrete(2), space))


def test_unsupported_observations_are_refused():
    with pytest.raises(ValueError, match="but got Sequence"):
        rlnb.DDPG((spaces.Dict(items=spaces.Sequence(spaces.Discrete(2))), Counter.action_space))


def test_one_object_cannot_be_four_environments():
    env = Counter()
    with pytest.raises(ValueError, match="same object"):
        make_small_agent("DDPG", lambda: env, num_envs=4)
    with pytest.raises(ValueError, match="num_envs is 4, but the vector environment has 2"):
        make_small_agent("DDPG", SyncVectorEnv([Counter] * 2), num_envs=4)


class FourValues(Counter):
    def step(self, action):
        return self.count, 0.0, False, {}


class NoSeed(Counter):
    def reset(self):
        return self.count, {}


class NoInfo(Counter):
    def reset(self, *, seed=None, options=None):
        return self.count


@pytest.mark.parametrize("wrap", [lambda env: env, partial(gym.wrappers.TimeLimit, max_episode_steps=5)])
@pytest.mark.parametrize("old", [FourValues, NoSeed, NoInfo])
def test_old_signatures_are_explained(old, wrap):
    with pytest.raises(
        (ValueError, TypeError), match=r"step\(action\) -> \(obs, reward, terminated, truncated"
    ):
        learn(make_small_agent("DDPG", wrap(old())), 5)


@pytest.mark.slow
def test_learning_beside_a_slow_environment_gives_the_same_result():
    threads, states = set(), []
    for pause in 0, 0.002:
        hook = lambda *_, pause=pause: (threads.add(threading.current_thread()), pause and time.sleep(pause))  # noqa: E731
        agent = make_small_agent("RDPG", Counter(hook=hook))
        for _ in range(4):
            learn(agent, 30)
        states.append(agent.state)
    assert states[0] == states[1] and threads == {threading.current_thread()}


def test_slow_environments_step_in_groups_with_the_same_result():
    states, busiest = [], []
    for autobatch_size in 1, 2, 4:
        running, peaks = set(), []

        def wait(total, result, running=running, peaks=peaks):
            running.add(threading.get_ident())
            time.sleep(0.01)
            peaks.append(len(running))
            running.remove(threading.get_ident())

        agent = make_small_agent(
            "DDPG", partial(Counter, hook=wait), num_envs=4, autobatch_size=autobatch_size
        )
        learn(agent, 60)
        states.append(agent.state)
        busiest.append(max(peaks))
    assert busiest == [4, 2, 1] and states[0] == states[1] == states[2]
