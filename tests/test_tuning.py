"`tune`: the search, its failures, and carrying on after a worker or the caller is killed."

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import cloudpickle
import distributed
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium import spaces
from test_project import BIN

import rlnb
from rlnb.lab.cli import main

cloudpickle.register_pickle_by_value(sys.modules[__name__])


class Target(rlnb.CompiledEnv):
    "One step, which pays most for an action of 0.5."

    observation_space = action_space = spaces.Box(-1, 1)

    def initial(self, random, count):
        return random.uniform([count, 1])

    def observe(self, state):
        return state

    def transition(self, state, action, random):
        return state, -abs(action[:, 0] - 0.5), state[:, 0] > -1


SLOW_LEARNER = "A2C", dict(hidden=(4,), learning_rate=1e-6)


@pytest.fixture
def client():
    options = dict(
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with distributed.Client(
        processes=False, n_workers=1, threads_per_worker=1, set_as_default=False, **options
    ) as client:
        yield client


def test_a_search_finds_confirms_and_resumes(client, tmp_path):
    def suggest(trial):
        rate = trial.suggest_float("learning_rate", 1e-5, 0.03, log=True)
        return dict(learning_rate=rate, ent_coef=trial.suggest_categorical("ent_coef", [0, 1e-9, 1e38]))

    options = dict(
        search_space=suggest,
        storage=tmp_path / "a ?#%41 b.db",
        client=client,
        confirmation_seeds=2,
        progress=False,
    )
    result = rlnb.tune(SLOW_LEARNER, Target(), 4096, n_trials=12, **options)
    trials = result.trials
    assert (
        len(trials) == 12
        and set(trials["state"]) == {"complete", "pruned", "fail"}
        and options["storage"].exists()
    )
    assert trials["error"].dropna().str.startswith("FloatingPointError").all()
    assert (
        result.best_config.learning_rate > 1e-3
        and result.best_config.hidden == (4,)
        and result.beats_defaults
    )
    np.testing.assert_allclose(result.confirmation["default"], -0.5, atol=0.03)
    assert len(result.plot().axes) == 4 and "tuned config is better" in result._repr_html_()

    client.submit = None  # Nothing is left to run.
    again = rlnb.tune(SLOW_LEARNER, Target(), 4096, n_trials=12, **options)
    assert again.trials.equals(trials) and again.confirmation.equals(result.confirmation)


def test_bad_arguments_fail_before_any_trial(tmp_path):
    (tmp_path / "notes.db").write_text("These are my notes, and no database.")
    for arguments, message in [
        (dict(search_space={"lerning_rate": (0.1, 1.0)}), "Did you mean 'learning_rate'"),
        (dict(search_space={"gamma": 0.9}), r"must be \(low, high\)"),
        (dict(algorithm="DQN"), "needs Discrete actions"),
        (dict(n_trials=0), "n_trials must be"),
        (dict(storage=tmp_path / "notes.db"), "cannot be opened as a database"),
    ]:
        with pytest.raises(ValueError, match=message):
            rlnb.tune(**dict(algorithm="A2C", env="rlnb/Pendulum-v1", steps=10) | arguments)
    assert (tmp_path / "notes.db").read_text().startswith("These are")


def count_results(path):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        return database.execute(
            "SELECT COUNT(*) FROM trials WHERE state IN ('COMPLETE', 'PRUNED')"
        ).fetchone()[0]


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while True:
        try:
            if condition():
                return
        except sqlite3.Error, OSError, ValueError:
            pass
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
def test_a_search_survives_a_killed_worker_and_a_killed_caller(tmp_path):
    def start(*command):
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=tmp_path))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        local, storage = (
            ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
            tmp_path / "run/tuning.db",
        )
        start(BIN / "dask", "scheduler", *local, "--port", "0", "--scheduler-file", "scheduler.json")
        wait_until(lambda: json.loads((tmp_path / "scheduler.json").read_text()))
        address = json.loads((tmp_path / "scheduler.json").read_text())["address"]
        workers = [
            start(BIN / "dask", "worker", address, *local, "--nthreads", "1", "--no-nanny") for _ in range(2)
        ]
        arguments = f"tune a2c rlnb/CartPole-v1 --steps 30000 --trials 12 --confirmation-seeds 2 --scheduler {address}".split()
        arguments += ["--out", str(storage.parent)]
        caller = start(BIN / "rlnb", *arguments)
        wait_until(lambda: count_results(storage) >= 2)
        os.kill(workers[0].pid, signal.SIGKILL)
        wait_until(lambda: count_results(storage) >= 6)
        caller.kill(), caller.wait()
        assert 6 <= count_results(storage) < 12
        result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0 and count_results(storage) == 12, result.output
    assert rlnb.A2CConfig.load(tmp_path / "run/best_config.json") != rlnb.A2CConfig()
