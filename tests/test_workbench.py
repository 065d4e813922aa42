"Films, diagnostics, cards and the live curve."

import sys
from types import SimpleNamespace

import gymnasium as gym
import imageio_ffmpeg
import IPython.display
import numpy as np
import pytest
from helpers import Counter, learn, make_small_agent
from PIL import Image

import rlnb


@pytest.fixture(autouse=True)
def use_dummy_video_driver(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        "rlnb/CartPole-v1",
        gym.make("CartPole-v1"),
        lambda: gym.make("CartPole-v1"),
        gym.make_vec("CartPole-v1", 2, "sync"),
    ],
)
def test_a_video_is_the_agents_own_episode(env, tmp_path):
    agent, real = make_small_agent("PPO", env, memory="gru"), gym.make("CartPole-v1")
    agent.act([1, 1, 1, 1])
    before, memory = agent.state, agent.runner.state
    video = agent.render(tmp_path / "new/film.gif", seed=3)
    assert (
        agent.state == before and agent.runner.state is memory and agent.env_factory.env.render_mode is None
    )

    agent.reset()
    (obs, _), steps, over = real.reset(seed=3), 0, False
    while not over:
        (obs, _, over, *_), steps = real.step(agent.act(obs)), steps + 1
    assert (video.total, video.length, video.ended) == (steps, steps, True)
    with Image.open(tmp_path / "new/film.gif") as gif:
        assert gif.n_frames > steps / 2 and gif.size[::-1] == next(video.frames()).shape[:2]


@pytest.mark.parametrize("name", [name for name in gym.registry if name.startswith("rlnb/")])
def test_every_compiled_environment_draws_what_moves(name):
    env = gym.make(name, render_mode="rgb_array")
    env.reset(seed=0), env.action_space.seed(0)
    first = env.render()
    for _ in range(5):
        env.step(env.action_space.sample())
    assert first.dtype == np.uint8 and (first != env.render()).any()


def test_mp4_and_refusals(tmp_path, monkeypatch):
    agent = make_small_agent("DDPG")
    video = agent.render(path := tmp_path / "-a video é.mp4", max_steps=20)
    assert "cut at max_steps" in repr(video) and imageio_ffmpeg.count_frames_and_secs(path)[0] == 21
    with pytest.raises(ValueError, match="Counter cannot render"):
        make_small_agent("DDPG", Counter()).render()
    with pytest.raises(ValueError, match="observation space"):
        agent.render(env="rlnb/BlindPendulum-v0")
    spaces_only = make_small_agent("DDPG", (agent.observation_space, agent.action_space))
    with pytest.raises(ValueError, match="needs an environment"):
        spaces_only.render()
    assert spaces_only.render(env="Pendulum-v1", max_steps=2).length == 2
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(ImportError, match=r"pip install .*\[video\]"):
        agent.render(tmp_path / "other.mp4")


def test_diagnostics_follow_the_state_and_the_save(tmp_path):
    agent = make_small_agent("DDPG")
    assert list(agent.diagnostics) == ["step"] and agent.diagnostics.empty
    learn(agent, 1500)
    early = agent.state
    learn(agent, 500)
    assert agent.diagnostics["step"].tolist() == [1000, 1500, 2000]
    assert np.isfinite(agent.diagnostics[["actor_loss", "critic_loss", "q"]]).all(axis=None)
    agent.save(tmp_path)
    assert rlnb.load(tmp_path).diagnostics.equals(agent.diagnostics)
    agent.state = early
    assert agent.diagnostics["step"].tolist() == [1000, 1500]


def test_callbacks_and_the_live_curve_change_nothing(tmp_path, monkeypatch, capsys):
    learn(plain := make_small_agent("DDPG"), 900)
    shown = []
    output = SimpleNamespace(update=lambda bundle, raw: shown.append(bundle["text/html"]))
    monkeypatch.setattr(IPython, "get_ipython", lambda: SimpleNamespace(kernel=None))
    monkeypatch.setattr(IPython.display, "display", lambda *_, **__: output)
    callbacks = rlnb.KeepBest(every=400), rlnb.Checkpoint(tmp_path, 250), rlnb.TensorBoard(tmp_path / "logs")
    (watched := make_small_agent("DDPG")).learn(900, callbacks=callbacks)
    assert watched.state == plain.state == rlnb.load(tmp_path).state and not capsys.readouterr().err
    assert "<polyline" not in shown[0] and "<polyline" in shown[-1] and "900 of 900 steps" in shown[-1]


def test_cards_show_users_text_as_text():
    space = gym.spaces.Dict({"<img src=x>": gym.spaces.Discrete(2)})
    html = make_small_agent("DDPG", (space, Counter.action_space), gamma=0.125)._repr_html_()
    assert "&lt;img src=x&gt;" in html and "<img" not in html and "0.125" in html
    assert "0.125" in rlnb.PPOConfig(gamma=0.125)._repr_html_()
