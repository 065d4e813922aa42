"Bad numbers, exceptions, Ctrl-C, and long use."

import gc
import signal
import time
import weakref

import numpy as np
import pytest
import tensorflow as tf
from helpers import Counter, is_finite, learn, make_small_agent

import rlnb
from rlnb.graph import programs
from rlnb.envs.cartpole import CartPole


def make_env_with_fault(number, effect):
    return Counter(7, hook=lambda total, result: effect(result) if total == number else None)


class FaultyEnv(rlnb.CompiledEnv):
    observation_space, action_space = Counter().observation_space, Counter.action_space

    def __init__(self, field):
        self.field = field

    def initial(self, random, count):
        return tf.zeros([count, 1])

    def observe(self, state):
        return tf.where((state == 50) & (self.field == "obs"), np.inf, state)

    def transition(self, state, action, random):
        reward = tf.where((state[:, 0] == 49) & (self.field == "reward"), np.nan, 1.0)
        return state + 1, reward, state[:, 0] < 0


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("field, index, value", [("reward", 1, np.nan), ("obs", 0, [np.inf])])
@pytest.mark.slow(unless="reward")
def test_a_bad_number_stops_training_and_is_named(compiled, field, index, value, tmp_path):
    agent = make_small_agent(
        "RDPG",
        FaultyEnv(field)
        if compiled
        else make_env_with_fault(50, lambda result: result.__setitem__(index, value)),
    )
    with pytest.raises(ValueError, match=f"NaN or infinity in its {field}.* step 50"):
        learn(agent, 100)
    assert agent.steps == len(agent.replay) == 49 and agent.state.update_step == 14 and is_finite(agent.state)
    agent.save(tmp_path)
    assert all(np.isfinite(array).all() for array in agent.trainer.replay.get_contents().values())
    learn(agent, 40)
    assert agent.steps == 89 and is_finite(agent.state)


@pytest.mark.parametrize(
    "index, value, message",
    [
        (0, [1.0, 2.0], r"obs must have shape \(1,\), but got \(2,\)"),
        (1, None, "reward must be"),
        (1, 1e300, "reward"),
    ],
)
def test_other_bad_results_are_named(index, value, message):
    with pytest.raises(ValueError, match=message):
        learn(
            make_small_agent("DDPG", make_env_with_fault(5, lambda result: result.__setitem__(index, value))),
            10,
        )


def test_a_replay_that_would_outgrow_the_machine_is_refused_up_front(monkeypatch):
    monkeypatch.setattr("os.sysconf", lambda name: 1000)
    agent = make_small_agent("DDPG")
    with pytest.raises(ValueError, match="Lower replay_buffer_size"):
        learn(agent, 100_000)
    assert agent.steps == 0 and len(learn(agent, 200)) == 1


def test_divergence_keeps_the_last_good_weights():
    agent = make_small_agent(
        "DDPG",
        make_env_with_fault(30, lambda result: result.__setitem__(0, [1e30])),
        normalize_observations=False,
    )
    with pytest.raises(FloatingPointError, match="last good weights"):
        learn(agent, 500)
    assert agent.steps < 500 and is_finite(agent.state)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), ZeroDivisionError("mine")], ids=repr)
def test_an_exception_in_the_environment_reaches_the_caller(error, tmp_path, capsys):
    def fail(_):
        raise error

    agent = make_small_agent("RDPG", make_env_with_fault(50, fail))
    with pytest.raises(type(error)) as caught:
        agent.learn(100)
    assert caught.value is error and "/100" in (bar := capsys.readouterr().err) and bar.endswith("\n")
    assert agent.steps == 49 and len(agent.history) == 7
    agent.save(tmp_path)
    assert rlnb.load(tmp_path).history.equals(agent.history)
    assert learn(agent, 14)["length"].tolist() == [7] * 9


@pytest.mark.parametrize("env", ["rlnb/Pendulum-v1", "Pendulum-v1"])
@pytest.mark.slow(unless="[Pendulum")
def test_ctrl_c_loses_nothing(env):
    agent, unbroken = make_small_agent("RDPG", env), make_small_agent("RDPG", env)
    learn(agent, 1)
    previous = signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        for delay in 0.01, 0.03, 0.1:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                learn(agent, 10**9)
    finally:
        signal.signal(signal.SIGALRM, previous)
    learn(agent, 100)
    learn(unbroken, agent.steps)
    assert agent.state == unbroken.state and agent.history.equals(unbroken.history)


def test_a_second_ctrl_c_breaks_into_a_hanging_step():
    def hang(_):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        time.sleep(600)

    agent = make_small_agent("RDPG", make_env_with_fault(30, hang))
    with pytest.raises(KeyboardInterrupt):
        learn(agent, 100)
    learn(agent, 1)
    assert agent.steps == 30


@pytest.mark.parametrize("env", ["rlnb/Pendulum-v1", "Pendulum-v1"])
def test_nothing_is_traced_twice(env, monkeypatch):
    agent = make_small_agent("RDPG", env)
    learn(agent, 1)
    agent.evaluate(1)
    monkeypatch.delattr(programs.Program, "_trace")
    for steps in range(50):
        learn(agent, steps)
    assert len(agent.evaluate(3)) == 3 and agent.steps == 1 + sum(range(50))


@pytest.mark.parametrize("env", ["rlnb/Pendulum-v1", "Pendulum-v1"])
@pytest.mark.slow(unless="[Pendulum")
def test_dropped_agents_leave_nothing_behind(env):
    def train_and_drop(seed):
        agent = make_small_agent("RDPG", env, seed=seed)
        learn(agent, 30)
        agent.evaluate(1)
        agent.act(np.zeros(3))
        return weakref.ref(agent), weakref.ref(agent.trainer.replay.stored.reward.handle)

    train_and_drop(0)
    compiled = len(programs._compiled)
    references = [reference for seed in (1, 2, 3) for reference in train_and_drop(seed)]
    gc.collect()
    assert len(programs._compiled) == compiled and not any(
        reference() is not None for reference in references
    )


def test_a_compiled_mask_that_allows_nothing_is_refused():
    class Cornered(CartPole):
        def action_mask(self, state):
            return abs(state[:, 2:]) < 0.1

    with pytest.raises(ValueError, match="an action mask that allows nothing at training step"):
        learn(make_small_agent("DQN", Cornered()), 100)
