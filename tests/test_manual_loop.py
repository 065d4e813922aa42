"RDPG, driven by hand."

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import make_random_batch, get_stored_field, learn, make_small_agent

import rlnb
from rlnb.graph import programs

ENV = gym.make("Pendulum-v1")
SPACES = ENV.observation_space, ENV.action_space


def record_episode(agent, length, **labels):
    agent.start_episode(**labels)
    obs, _ = ENV.reset(seed=length)
    for _ in range(length):
        action = agent.actor_predict(pd.Series(obs, index=["z", "y", "x"]))
        next_obs, reward, *_ = ENV.step(action)
        agent.deposit(obs, action, reward, next_obs)
        obs = next_obs
    agent.end_episode()


def find_changed_networks(before, after):
    return {name.split("/")[0] for name in before.params if (before.params[name] != after.params[name]).any()}


@pytest.mark.parametrize("sequence_length", [4, None])
@pytest.mark.slow(unless="[4]")
def test_each_method_moves_only_what_it_says(sequence_length):
    agent = make_small_agent("RDPG", SPACES, sequence_length=sequence_length, tau=0.25)
    with pytest.raises(RuntimeError, match="empty"):
        agent.train()
    record_episode(agent, 10)
    start, identity = agent.state, hash(agent)
    assert agent.notrain() == agent.get_losses() and agent.state == start
    losses = agent.notrain()
    assert agent.train() == losses and [type(loss) for loss in losses] == [float, float]
    agent.train_step(*list(make_random_batch(1, 5).values())[:4])
    assert (
        find_changed_networks(start, trained := agent.state) == {"actor", "critic"}
        and hash(agent) == identity
    )
    agent.soft_update_target()
    assert find_changed_networks(trained, agent.state) == {"target_actor", "target_critic"}
    name = "critic/memory/kernel"
    expected = 0.25 * trained.params[name] + 0.75 * start.params[name]
    np.testing.assert_allclose(agent.state.params[f"target_{name}"], expected, atol=1e-7)


@pytest.mark.slow
def test_losses_are_in_the_environments_units():
    agent = make_small_agent("RDPG", SPACES, gamma=0.5)
    agent.deposit(np.zeros(3), [0.0], 30.0, np.zeros(3), terminated=True)
    agent.end_episode()
    agent.critic_net.dense[-1].kernel.assign(np.zeros((8, 1)))
    assert agent.notrain() == pytest.approx((0, 900))


@pytest.mark.slow
def test_train_step_is_update_without_the_targets():
    by_hand, twin, samples = (
        make_small_agent("RDPG", SPACES),
        make_small_agent("RDPG", SPACES),
        make_random_batch(2, 5),
    )
    obs, action, reward, next_obs, _ = samples.values()
    metrics = twin.update(**samples)
    assert by_hand.train_step(obs, action, reward[..., None], next_obs) == (
        metrics["actor_loss"],
        metrics["critic_loss"],
    )
    by_hand.soft_update_target()
    for name, weights in twin.state.params.items():
        np.testing.assert_allclose(by_hand.state.params[name], weights, atol=1e-7)


def test_touch_gpu_compiles_everything_and_changes_nothing(monkeypatch):
    agent = make_small_agent("RDPG", SPACES)
    before = agent.state
    agent.touch_gpu()
    assert agent.state == before and len(agent.replay) == 0
    monkeypatch.delattr(programs.Program, "_trace")
    record_episode(agent, 5)
    agent.train(), agent.notrain(), agent.soft_update_target()


def test_training_leaves_the_acting_memory_alone():
    actions = []
    for train in False, True:
        record_episode(agent := make_small_agent("RDPG", SPACES, actor_learning_rate=1e-30), 6)
        agent.actor_predict(np.ones(3))
        if train:
            agent.notrain(), agent.train(), agent.actor_predict_step(np.ones((2, 3, 3)), np.ones((2, 3, 1)))
        actions.append(agent.act(np.ones(3)))
    assert actions[0] == actions[1]


def test_deposit_copies_and_refuses_bad_steps():
    agent, obs = make_small_agent("RDPG", SPACES), np.zeros(3, np.float32)
    good = dict(state=obs, action=[1.0], reward=1.0, next_state=obs)
    for change in {"state": [0, 0]}, {"action": [1, 1]}, {"reward": np.nan}, {"next_state": obs + np.inf}:
        with pytest.raises(ValueError, match=f"^{next(iter(change))} must"):
            agent.deposit(**good | change)
    agent.deposit(**good)
    obs += 1
    agent.deposit(**good, truncated=True)
    with pytest.raises(RuntimeError, match="has ended"):
        agent.deposit(**good)
    agent.end_episode()
    agent.end_episode()
    agent.deposit(**good)
    agent.start_episode()
    agent.end_episode()
    assert agent.steps == 3 and agent.history.to_numpy().tolist() == [[2, 2, 2]]
    assert (
        get_stored_field(agent, "obs/0")[:, 0].tolist() == [0, 1]
        and not get_stored_field(agent, "terminated").any()
    )
    assert get_stored_field(agent, "last_action")[:, 0].tolist() == [0, 0.5]


def test_long_episodes_stay_whole_and_apart_from_learn():
    learn(agent := make_small_agent("RDPG"), 30)
    record_episode(agent, 600)
    learn(agent, 10)
    assert agent.trainer.replay.get_contents()["starts"][:, 0].tolist() == [0, 30, 630, 640]
    np.testing.assert_array_equal(
        get_stored_field(agent, "obs/0")[31:630], get_stored_field(agent, "next_obs/0")[30:629]
    )


def test_infer_mode_records_but_neither_explores_nor_trains():
    agent = make_small_agent("RDPG", infer_mode=True)
    for _ in range(2):
        record_episode(agent, 5)
    assert agent.history["return"].nunique() == 1 and np.isfinite(agent.notrain()).all()
    for call in (
        agent.train, agent.soft_update_target, lambda: agent.learn(1), lambda: agent.update(**make_random_batch(2)),
        lambda: agent.train_step(*list(make_random_batch(1, 2).values())[:4]),
    ):  # fmt: skip
        with pytest.raises(RuntimeError, match="infer_mode"):
            call()


def test_checkpoints(tmp_path):
    agent = make_small_agent("RDPG", SPACES)
    with pytest.raises(RuntimeError, match="init_checkpoint"):
        agent.save_ckpt()
    assert agent.init_checkpoint(tmp_path / "van") is False
    record_episode(agent, 8, driver="$ada/..", start=pd.Timestamp("2020-01-01"), load=np.float32(2))
    agent.train()
    assert agent.save_ckpt() == tmp_path / "van"

    restarted = make_small_agent("RDPG", SPACES, seed=9, infer_mode=True)
    assert restarted.init_checkpoint(tmp_path / "van") is True and restarted.infer_mode
    assert restarted.state == agent.state and restarted.notrain() == agent.notrain()
    assert restarted.history.equals(agent.history) and agent.history["driver"][0] == "$ada/.."

    for other, message in [
        (make_small_agent("RDPG", SPACES, memory="gru"), "memory='lstm'"),
        (make_small_agent("RDPG", SPACES, replay_buffer_size=99), "replay_buffer_size"),
        (
            make_small_agent("RDPG", SPACES, normalize_observations=False, normalize_rewards=False),
            "normalizers",
        ),
        (make_small_agent("RDPG", "rlnb/Recall-v0"), "observation space"),
    ]:
        before = other.state
        with pytest.raises(ValueError, match=message):
            other.init_checkpoint(tmp_path / "van")
        assert other.state == before
    (tmp_path / "van/agent.npz").write_bytes(b"damaged")
    with pytest.raises(ValueError, match="damaged"):
        agent.init_checkpoint(tmp_path / "van")


@pytest.mark.parametrize(
    "labels", [{"a b": 1}, {"obs_0": 1}, {"driver": {"$ne": ""}}, {"load": np.nan}, {"x": None}]
)
def test_bad_labels_are_refused_at_the_start(labels):
    with pytest.raises(ValueError, match="[Ll]abel"):
        make_small_agent("RDPG", SPACES).start_episode(**labels)


def test_names_and_targets():
    agent = rlnb.RDPG(SPACES)
    assert (
        str(agent) == "RDPG"
        and repr(agent).startswith("RDPG(observation_space=Box")
        and "lstm" in repr(agent)
    )
    np.testing.assert_equal(agent.target_actor_net.get_weights(), agent.actor_net.get_weights())
    np.testing.assert_equal(agent.target_critic_net.get_weights(), agent.critic_net.get_weights())
