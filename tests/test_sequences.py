"Memory, padding, truncated backpropagation and the replay's bookkeeping."

import numpy as np
import pytest
from helpers import make_random_batch, learn, make_small_agent

import rlnb
from rlnb.data.replay_buffer import ReplayBuffer
from rlnb.data.transitions import Transitions
from rlnb.graph.programs import Program
from rlnb.graph.randomness import Random

FROZEN = dict(learning_rate=1e-30, actor_learning_rate=1e-30)


def make_memory_dependent_agent(**settings):
    "An agent whose outputs depend visibly on its memory."
    agent = make_small_agent(
        "RDPG", target_noise=0, n_step=1, **settings
    )  # Sums of rewards stop at a chunk's end.
    for network in agent.networks.values():
        network.dense[-1].kernel.assign(300 * network.dense[-1].kernel)
    return agent


@pytest.mark.parametrize("memory", ["lstm", "mingru"])
@pytest.mark.slow(unless="lstm")
def test_losses_do_not_depend_on_the_chunks(memory):
    agents = [make_memory_dependent_agent(memory=memory, tbptt_k1=k1, **FROZEN) for k1 in (1, 7, 20)]
    metrics = [agent.update(**make_random_batch(3, 20)) for agent in agents]
    assert metrics[0] == pytest.approx(metrics[2], rel=1e-4) and metrics[1] == pytest.approx(
        metrics[2], rel=1e-4
    )
    assert [agent.state.optimizer_state["critic/iterations"] for agent in agents] == [20, 3, 1]


def test_losses_follow_the_equations_step_by_step():
    agent, samples = (
        make_memory_dependent_agent(
            gamma=0.9, normalize_observations=False, normalize_rewards=False, twin_critic=True
        ),
        make_random_batch(1, 6),
    )
    obs, action, reward, next_obs = (np.float32(samples[name][0, :, None]) for name in list(samples)[:4])
    action, last, errors, values = action / 2, np.zeros((1, 1), np.float32), [], []
    carries, now = {net: net.get_initial_state(1) for net in agent.networks.values()}, {}
    actor, critic, target_actor, target_critic = carries
    for t in range(6):
        for net in carries:
            now[net], carries[net] = net.observe(obs[t], last, carries[net])
        ahead = {net: net.observe(next_obs[t], action[t], carries[net])[0] for net in carries}
        y = reward[t] + 0.9 * np.min(
            target_critic(ahead[target_critic], np.tanh(target_actor(ahead[target_actor])))
        )
        errors.append((critic(now[critic], action[t]) - y) ** 2)
        values.append(critic(now[critic], np.tanh(actor(now[actor]))))
        last = action[t]
    metrics = agent.update(**samples)
    assert (metrics["actor_loss"], metrics["critic_loss"]) == pytest.approx(
        (-np.mean(values), np.mean(errors)), 1e-4
    )


def test_padding_changes_no_loss_and_no_gradient():
    samples, results = make_random_batch(3, 8), []
    mask = np.arange(8) < np.array([[8], [5], [1]])
    mask[0, 3] = False
    for filler in 0.0, np.nan, -1e4:
        agent, padded = (
            make_memory_dependent_agent(),
            {name: value.astype(float) for name, value in samples.items()},
        )
        for value in padded.values():
            value[~mask] = filler
        results.append((agent.update(**padded, mask=mask), agent.state))
    assert results[0] == results[1] == results[2]


def test_an_episode_does_not_leak_into_the_next_in_its_row():
    samples = make_random_batch(1, 8)
    samples["terminated"][0, 3] = True
    halves = {name: value.reshape(2, 4, *value.shape[2:]) for name, value in samples.items()}
    assert make_memory_dependent_agent().update(**samples) == pytest.approx(
        make_memory_dependent_agent().update(**halves), rel=1e-5
    )


@pytest.mark.slow
def test_long_windows_take_a_step_per_chunk():
    agent = make_small_agent("RDPG", sequence_length=6, tbptt_k1=2, train_batch_size=60, warmup_steps=60)
    learn(agent, 100)
    assert agent.state.update_step == 20 and agent.state.optimizer_state["actor/iterations"] == 60


@pytest.mark.parametrize("num_envs", [1, 5])
@pytest.mark.parametrize("interval, updates", [(1, 1), (3, 2), (40, 10)])
def test_updates_per_step_do_not_depend_on_num_envs(num_envs, interval, updates):
    agent = make_small_agent(
        "DDPG", num_envs=num_envs, train_interval=interval, train_steps=updates, warmup_steps=23
    )
    fresh = agent.state.params
    learn(agent, 20)
    assert agent.state.params == fresh
    learn(agent, 130)
    assert agent.state.update_step == (150 - 23) // interval * updates


@pytest.mark.parametrize("seed", range(4))
def test_the_replay_agrees_with_a_list(seed):
    "Three lanes wrap round, with episodes of any length, skipped steps and cuts."
    rng, lanes, episode = np.random.default_rng(seed), [[], [], []], np.zeros(3, np.float32)
    flags, numbers = np.zeros(3, bool), np.zeros(3, np.float32)
    replay = ReplayBuffer(
        Transitions((numbers,), numbers, numbers, numbers, (numbers,), flags, flags, flags), 30, True
    )
    add, new = Program(replay.add), ~flags
    for _ in range(rng.integers(5, 60)):
        first, mask = rng.random(3) < [0.1, 0.4, 1], rng.random(3) < 0.8
        episode += mask & (first | new)
        new &= ~mask
        number = np.float32([100 * index + len(env_index) for index, env_index in enumerate(lanes)])
        add(
            Transitions(
                (episode.copy(),),
                number,
                number,
                np.where(mask, number, np.nan),
                (number,),
                flags,
                first,
                mask,
            )
        )
        for index in np.flatnonzero(mask):
            lanes[index].append((number[index], episode[index]))
        if rng.random() < 0.1:
            replay.end_episodes()
            new[:] = True
    held = dict(step for env_index in lanes for step in env_index[-10:])
    assert len(replay) == len(held)

    def draw(rows, burn_in, length):
        steps = Program(lambda: replay.read(rows(Random(seed, 0)), -burn_in, burn_in + length))()
        mask, number = steps.mask.numpy(), steps.reward.numpy()
        for row in range(200):
            real = number[mask[:, row], row]
            assert (np.diff(real) == 1).all() and len({held[n] for n in real}) == 1
        counts = dict(zip(*np.unique(number[burn_in:][mask[burn_in:]], return_counts=True), strict=True))
        assert counts.keys() == held.keys()
        np.testing.assert_allclose(list(counts.values()), np.mean(list(counts.values())), rtol=0.15)

    draw(lambda random: replay.sample_transitions(random, 40_000), 0, 1)
    draw(lambda random: replay.sample_windows(random, 40_000, 4), 2, 4)
    draw(lambda random: replay.sample_episodes(random, 40_000), 0, 10)


@pytest.mark.parametrize("memory", ["lstm", pytest.param("mingru", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_backward_pass_that_may_be_skipped_gives_the_same_gradient(memory):
    guarded = make_small_agent("TD3", memory=memory, policy_delay=1)
    plain = type("Plain", (rlnb.TD3,), {"should_update": lambda self, name: True})(
        "rlnb/Pendulum-v1", guarded.config
    )
    for agent in guarded, plain:
        agent.update(**make_random_batch(3, 4))
    for name, expected in plain.state.optimizer_state.items():
        assert expected.any()
        np.testing.assert_allclose(guarded.state.optimizer_state[name], expected, rtol=1e-3, atol=1e-8)
