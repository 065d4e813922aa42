"Numeric hyperparameters are variables: they change without compiling, and follow schedules."

import gc
import weakref

import numpy as np
import pytest
from helpers import make_random_batch, learn, make_small_agent

import rlnb
from rlnb.core.config import find_numeric_fields
from rlnb.graph import programs


def scale_numeric_fields(config):
    "Every float field, a tenth smaller."
    values = {name: getattr(config, name) for name in find_numeric_fields(type(config))}
    return {name: 0.9 * x for name, x in values.items() if isinstance(x, float)}


@pytest.mark.parametrize("algorithm", ["RDPG", "SAC", "PPO"])
@pytest.mark.slow(unless="PPO")
def test_other_numeric_values_compile_nothing(algorithm):
    first = make_small_agent(algorithm)
    learn(first, 64)
    before = set(programs._compiled)
    second = make_small_agent(algorithm, **scale_numeric_fields(first.config))
    learn(second, 64)
    assert set(programs._compiled) <= before and second.state.params != first.state.params


def test_an_assigned_config_applies_from_the_next_update():
    assigned, constructed = make_small_agent("DDPG"), make_small_agent("DDPG", gamma=0.5, learning_rate=0.1)
    initial_state = assigned.state
    assigned.update(**make_random_batch(8))
    assigned.state, assigned.config = initial_state, constructed.config
    assert assigned.update(**make_random_batch(8)) == constructed.update(**make_random_batch(8))
    assert assigned.state == constructed.state


def test_a_value_that_decides_a_branch_is_traced_again():
    assigned, constructed = (make_small_agent("DDPG", max_grad_norm=x) for x in (None, 1e-12))
    initial_state = assigned.state
    assigned.update(**make_random_batch(8))
    assigned.state, assigned.config = initial_state, constructed.config
    assigned.update(**make_random_batch(8)), constructed.update(**make_random_batch(8))
    assert assigned.state == constructed.state


def test_exploration_noise_changes_on_a_gymnasium_environment():
    agent = make_small_agent(
        "DDPG", "Pendulum-v1", warmup_steps=0, train_interval=1000, exploration_noise=0.5
    )
    learn(agent, 100)
    agent.config = agent.config.with_exploration_noise(1e-3)
    learn(agent, 100)
    action = agent.trainer.replay.get_contents()["action"][:200]
    assert action[:100].std() > 0.3 and action[164:].std() < 0.05  # The collector lags by up to 64 steps.


def test_a_structural_change_is_refused_by_name(tmp_path):
    agent = make_small_agent("DDPG")
    with pytest.raises(ValueError, match="hidden is structural"):
        agent.config = agent.config.with_hidden((4,)).with_gamma(0.5)
    assert agent.config.gamma != 0.5
    agent.save(tmp_path)
    assert rlnb.load(tmp_path, gamma=0.5).config == agent.config.with_gamma(0.5)
    with pytest.raises(ValueError, match="hidden is structural"):
        rlnb.load(tmp_path, hidden=(4,))


def test_a_schedule_is_followed_and_saved(tmp_path):
    schedule = rlnb.Schedule({0: 1.0, 2: 0.0}, "updates")
    scheduled, assigned = make_small_agent("DDPG", gamma=schedule), make_small_agent("DDPG")
    for gamma in 1.0, 0.5, 0.0, 0.0:
        assigned.config = assigned.config.with_gamma(gamma)
        assert scheduled.update(**make_random_batch(8)) == pytest.approx(
            assigned.update(**make_random_batch(8)), rel=1e-5
        )
        scheduled.save(tmp_path)
        scheduled = rlnb.load(tmp_path)
    assert scheduled.config.gamma == schedule


@pytest.mark.slow
def test_a_schedule_does_not_depend_on_where_learn_stops():
    whole, pieces = (make_small_agent("PPO", clip_coef=rlnb.Schedule({0: 0.2, 128: 1e-4})) for _ in range(2))
    learn(whole, 192), learn(pieces, 64), learn(pieces, 128)
    assert whole.state == pieces.state and np.diff(pieces.diagnostics["clip_fraction"])[-1] > 0


def test_a_schedule_obeys_the_rule_of_its_field():
    with pytest.raises(ValueError, match="gamma"):
        rlnb.DDPGConfig(gamma=rlnb.Schedule({0: 0.9, 10: 1.5}))


def test_an_unused_program_is_released(monkeypatch):
    monkeypatch.setattr(programs, "_recent", programs.deque(maxlen=1))
    before, program = set(programs._compiled), programs.Program(lambda x: x * 1234.5)
    assert float(program(np.float32(2))) == 2469
    (key,) = set(programs._compiled) - before
    function = weakref.ref(programs._compiled[key])
    del program
    programs.Program(lambda x: x * 5432.5)(np.float32(2))
    gc.collect()
    assert function() is None
