"Configs: defaults, files and validation."

import copy
import json
import pickle
from dataclasses import asdict, fields

import gymnasium as gym
import pytest

import rlnb

CLASSES = [rlnb.OffPolicyConfig, *(getattr(rlnb, f"{name}Config") for name in rlnb.ONLINE_ALGORITHMS)]
BURN_DEFAULTS = dict(
    num_envs=1, autobatch_size=1, replay_buffer_size=1024, train_interval=1, train_steps=1,
    eval_interval=10_000, eval_episodes=1, train_batch_size=32, warmup_steps=0,
)  # fmt: skip


def test_the_nine_defaults():
    assert asdict(rlnb.OffPolicyConfig()) == json.loads(str(rlnb.OffPolicyConfig())) == BURN_DEFAULTS


@pytest.mark.parametrize("cls", CLASSES)
def test_copies_and_round_trips_are_equal(cls, tmp_path):
    config = cls().with_num_envs(3)
    config.save(path := tmp_path / "new directory" / "config.json")
    assert path.read_text() == str(config) and config != cls()
    twins = [cls.load(path), copy.copy(config), copy.deepcopy(config), pickle.loads(pickle.dumps(config))]
    twins += [getattr(config, f"with_{field.name}")(getattr(config, field.name)) for field in fields(cls)]
    assert set(twins) == {config} and {type(twin) for twin in twins} == {cls}


@pytest.mark.parametrize("cls", [rlnb.OffPolicyConfig, rlnb.RDPGConfig])
@pytest.mark.parametrize("name", BURN_DEFAULTS)
def test_the_nine_are_integers(cls, name):
    for bad in -1, True, 1.5, "1", *([] if name == "warmup_steps" else [0]):
        with pytest.raises(ValueError, match=f"{name} must be .* but got {bad!r}"):
            getattr(cls(), f"with_{name}")(bad)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(encoding):
    text = '\r\n{\r\n\t"hidden" : [ 4, 4 ]\r\n}\r\n'
    assert rlnb.DDPGConfig.load_binary(text.encode(encoding)) == rlnb.DDPGConfig(hidden=(4, 4))


@pytest.mark.parametrize(
    "data, message",
    [
        (b"\xc3\x28\xa0", "UTF-8"),
        (b"", "valid JSON"),
        (b'{"gamma": 0.9,}', "line 1 column"),
        (b"[1]", "JSON object"),
        (b'{"gamma": NaN}', "gamma must be"),
        (b'{"gamma": "0,9"}', "gamma must be"),
        (b'{"Gamma": 0.9}', "Did you mean 'gamma'"),
        (b'{"cls": 1}', "Unknown"),
        (b'{"gamma": 0.9, "gamma": 0.8}', "'gamma' 2 times"),
        (b'{"autobatch_size": 2}', "at most num_envs"),
        (b'{"format_version": 2}', "Upgrade"),
    ],
)
def test_bad_files_are_named(data, message):
    with pytest.raises(ValueError, match=message):
        rlnb.DDPGConfig.load_binary(data)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        rlnb.OffPolicyConfig.load(tmp_path / "none.json")


def test_overrides_beat_the_config_which_beats_the_defaults():
    config = rlnb.RDPG("rlnb/Pendulum-v1", rlnb.OffPolicyConfig(train_steps=3), train_interval=5).config
    assert (config.train_steps, config.train_interval, config.memory) == (3, 5, "lstm")


def test_a_subclass_config_serves_its_base_algorithm():
    spaces = (gym.spaces.Box(-1, 1, (1,)),) * 2
    assert rlnb.DDPG(spaces, rlnb.RDPGConfig(), memory=None).config.train_interval == 2
    with pytest.raises(ValueError, match="Unknown DDPGConfig field 'twin_critic'"):
        rlnb.DDPG(spaces, rlnb.RDPGConfig(twin_critic=False))
