"Studies: on local workers, on a cluster that loses a worker, and run again."

import runpy
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import make_dataclass

import gymnasium as gym
import pandas as pd
import psutil
import pytest
from distributed import Client
from helpers import Counter, learn

import rlnb
from rlnb.core.files import write_archive
from rlnb.lab.cluster import iterate_results, local_client
from rlnb.lab.compare import plan_runs
from rlnb.lab.identity import compute_digest
from rlnb.lab.runs import read_env

SMALL = dict(hidden=(8,), num_steps=8, update_epochs=2, num_minibatches=2, num_envs=2)
STUDY = dict(envs="rlnb/CartPole-v1", steps=320, episodes=3, variants={"small": SMALL}, progress=False)


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@contextmanager
def start_cluster(directory, workers):
    "A `dask scheduler` and `dask worker` processes on loopback, each in a directory of its own."

    def start(name, *arguments):
        (directory / name).mkdir(parents=True)
        shared = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        command = [sys.executable, "-m", "dask", *arguments, *shared, "--scheduler-file", address]
        process = stack.enter_context(
            subprocess.Popen(command, cwd=directory / name, stderr=subprocess.DEVNULL)
        )
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        address = directory / "scheduler.json"
        start("scheduler", "scheduler", "--port", "0")
        processes = {
            name: start(name, "worker", "--nthreads", "1", "--no-nanny", "--name", name) for name in workers
        }
        client = stack.enter_context(Client(scheduler_file=str(address), set_as_default=False, timeout=300))
        client.wait_for_workers(len(workers), 300)
        yield client, processes


@pytest.fixture(scope="module")
def threads():
    "Workers inside this process, which have its compiled programs already."
    options = dict(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with Client(processes=False, set_as_default=False, protocol="tcp://", **options) as client:
        yield client


def compare_with_worker_killed(directory, algos, **study):
    def kill_busy_worker():
        wait_until(lambda: list((directory / "study/runs").glob("*.npz")))
        busy = wait_until(lambda: [address for address, keys in client.processing().items() if keys])[0]
        workers[client.scheduler_info()["workers"][busy]["name"]].kill()

    with start_cluster(directory, "ab") as (client, workers):
        (killer := threading.Thread(target=kill_busy_worker)).start()
        remote = rlnb.compare(algos, **study, folder=directory / "study", client=client)
        killer.join()
        assert {worker.poll() for worker in workers.values()} == {None, -9}
    assert not [*(directory / "a").iterdir(), *(directory / "b").iterdir()]
    assert remote.runs["error"].isna().all()
    return remote


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_numbers_of_plain_agents(tmp_path):
    runs = compare_with_worker_killed(tmp_path, "A2C", **STUDY, seeds=6).runs
    for seed, score in zip(runs["seed"], runs["return"], strict=True):
        learn(agent := rlnb.A2C(STUDY["envs"], seed=seed, **SMALL), 320)
        assert agent.evaluate(3)["return"].mean() == score
    assert runs["return"].nunique() > 1


@pytest.mark.slow
def test_three_algorithms_and_five_seeds_agree_on_a_cluster_and_locally(tmp_path):
    algos, study = ["PPO", "A2C", "DQN"], dict(envs="rlnb/CartPole-v1", seeds=5, steps=10_000, progress=False)
    remote, local = compare_with_worker_killed(tmp_path, algos, **study), rlnb.compare(algos, **study)
    pd.testing.assert_frame_equal(remote.runs, local.runs, check_exact=True)
    pd.testing.assert_frame_equal(remote.summary(), local.summary(), check_exact=True)


@pytest.mark.slow
def test_only_what_is_missing_is_run(tmp_path, threads, monkeypatch):
    def run(**changes):
        submitted.clear()
        return rlnb.compare("A2C", **STUDY | dict(seeds=2, folder=tmp_path, client=threads) | changes)

    submitted, submit = [], threads.submit
    monkeypatch.setattr(
        threads, "submit", lambda *job, **how: submitted.append(job[2]) or submit(*job, **how)
    )
    first = run()
    assert submitted == [0, 1] and run(client=None).runs.equals(first.runs) and not submitted
    assert run(seeds=3).runs[:2].equals(first.runs) and submitted == [2]
    assert (run(steps=160).runs["steps"] == 160).all() and submitted == [0, 1]

    (tmp_path / "runs" / f"{first.records[1]['key']}.npz").write_bytes(b"PK")
    with pytest.warns(UserWarning, match="damaged.*done again"):
        assert run().runs.equals(first.runs) and submitted == [1]
    assert rlnb.Study.load(tmp_path).summary().equals(first.summary())
    write_archive(tmp_path / "study.npz", "rlnb study", 2, [])
    with pytest.raises(ValueError, match="newer format"):
        rlnb.Study.load(tmp_path)


@pytest.mark.slow
def test_a_failure_loses_no_other_run_and_labels_stay_text(tmp_path, threads):
    special_label = r"../<b>$\x$"
    envs = {special_label: "rlnb/CartPole-v1", "fails": lambda: Counter(hook=lambda *_: 1 / 0)}
    with pytest.warns(UserWarning, match="2 of 4 runs failed.*ZeroDivisionError"):
        study = rlnb.compare(
            {special_label: "A2C"}, **STUDY | dict(envs=envs), seeds=2, folder=tmp_path, client=threads
        )
    assert study.summary()[["runs", "failed"]].to_numpy().tolist() == [[2, 0], [0, 2]]
    assert len(list(tmp_path.rglob("*.npz"))) == 3 and special_label not in study._repr_html_()
    study.plot().savefig(tmp_path / "plot.png")


@pytest.mark.parametrize(
    "change, message",
    [
        (dict(algos="PPo"), "Did you mean 'PPO'"),
        (dict(algos=[]), "algos is empty"),
        (dict(algos=[3]), "An algorithm is a name"),
        (dict(envs="Nowhere-v0"), "Cannot make"),
        (dict(envs=Counter(hook=threading.Lock())), "cannot be sent"),
        (dict(seeds=[1, 1]), "different numbers"),
        (dict(steps=0), "steps must be"),
        (dict(variants={"a": {"gama": 1}}), "Did you mean 'gamma'"),
        (dict(variants={"gamma": [0.9, 0.99]}), "variants must be like"),
        (dict(client="tcp://127.0.0.1:8786"), "Client"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(change, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        rlnb.compare(**STUDY | dict(algos="PPO", folder=tmp_path / "study") | change)
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"pip install .*\[dask\]"):
        rlnb.compare("A2C", **STUDY)


SCRIPT = """
import gymnasium as gym, rlnb
from dataclasses import dataclass
from rlnb.envs.recall import Recall

class Paid(Recall):
    def transition(self, state, action, random):
        state, reward, over = super().transition(state, action, random)
        return state, reward * 0 + PAY, over

@dataclass(frozen=True)
class MineConfig(rlnb.A2CConfig):
    style: str = "plain"

class Mine(rlnb.A2C):
    config_class = MineConfig

PAY = 2
gym.register("Paid-v0", "__main__:Paid", kwargs={"delay": 2})
print(rlnb.compare(Mine, "Paid-v0", 1, steps=64, folder=".").runs["return"].item())
"""


@pytest.mark.parametrize("edits", [0, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_bare_script_with_its_own_classes(tmp_path, edits):
    for pay, runs in [(2, 1), (2, 1), (5, 2)][: edits + 1]:
        (tmp_path / "script.py").write_text(SCRIPT.replace("PAY = 2", f"PAY = {pay}"))
        result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
        assert result.stdout == f"{3.0 * pay}\n", result.stderr
        assert len(list(tmp_path.glob("runs/*"))) == runs


def test_an_id_counts_by_what_is_registered_under_it():
    digests = set()
    for length, limit in (3, None), (3, None), (4, None), (3, 2):
        gym.register("Again-v0", Counter, max_episode_steps=limit, kwargs={"length": length})
        digests.add(compute_digest(read_env("Again-v0")))
        del gym.registry["Again-v0"]
    assert len(digests) == 3


KEY_SCRIPT = """
from dataclasses import dataclass, field
from typing import NamedTuple
from rlnb.core.config import AgentConfig
from rlnb.lab import identity

class Limits(NamedTuple):
    low: int = 0

@dataclass(frozen=True)
class MyConfig(AgentConfig):
    prices: list = field(default_factory=lambda: [1])

class Task:
    def __call__(self, x):
        return x * 2, Limits(), MyConfig

def get_source(code, original=identity.get_source):
    assert isinstance(source := original(code), str), code
    return source

identity.get_source = get_source
print(identity.compute_digest(Task))
"""


def test_user_code_counts_by_its_syntax_tree_in_every_process(tmp_path):
    def get_digest(source):
        (path := tmp_path / "script.py").write_text(source)
        return subprocess.check_output([sys.executable, path], text=True)

    expected = get_digest(KEY_SCRIPT)
    assert get_digest("# A comment\n" + KEY_SCRIPT.replace("x * 2", "(x*2)")) == expected
    for old, new in ("x * 2", "x + 2"), ("[1]", "[2]"), ("int = 0", "int = 1"):
        assert get_digest(KEY_SCRIPT.replace(old, new)) != expected


def test_a_file_edited_after_import_does_not_stand_for_the_running_code(tmp_path):
    (path := tmp_path / "task.py").write_text("def reward(x): return x + 1")
    old = runpy.run_path(str(path))["reward"]
    path.write_text("def reward(x): return x - 1  # Edited")
    assert compute_digest(old) != compute_digest(runpy.run_path(str(path))["reward"])


def test_an_upgrade_changes_a_key_only_through_results_version(monkeypatch):
    class Mine(rlnb.A2C):
        pass

    def get_keys():
        runs = plan_runs(["A2C", Mine], ["CartPole-v1", "rlnb/Recall-v0"], 1, {"small": SMALL}, steps=1)
        return {run["key"] for run, _ in runs}

    expected = get_keys()
    # The config of a later release, with one more field
    fields = [("new_field", float, 0.5)]
    config_class = make_dataclass(
        "A2CConfig", fields, bases=(rlnb.A2CConfig,), frozen=True, module="rlnb.agents.a2c"
    )
    monkeypatch.setattr(rlnb.A2C, "config_class", config_class)
    monkeypatch.setattr(rlnb.A2C, "losses", lambda self, batch: {})
    monkeypatch.setattr(gym, "__version__", "99")
    monkeypatch.setattr("importlib.metadata.version", lambda name: "99")
    assert get_keys() == expected
    assert compute_digest(config_class(new_field=0.6)) != compute_digest(config_class())
    monkeypatch.setattr(rlnb.A2C, "results_version", 99, raising=False)
    assert not get_keys() & expected


def test_local_workers_listen_on_loopback_only():
    before = set(psutil.Process().net_connections())
    with local_client(1) as client:
        processes = (
            psutil.Process(),
            psutil.Process(next(iter(client.run(lambda: psutil.Process().pid).values()))),
        )
        opened = {socket for process in processes for socket in process.net_connections()} - before
        assert {socket.laddr.ip for socket in opened if socket.status == "LISTEN"} == {"127.0.0.1"}
        assert 8787 not in {socket.laddr.port for socket in opened}  # The user's own cluster may want it.
        assert not hasattr(client.cluster.scheduler, "bokeh_applications")


@pytest.mark.slow
def test_a_job_that_kills_its_worker_takes_no_other_with_it():
    def job(is_fatal):
        time.sleep(0.2)
        return psutil.Process().kill() if is_fatal else "fine"

    with local_client(1) as client:
        results = dict(iterate_results(client, job, {str(index): (index == 1,) for index in range(4)}))
    assert type(results.pop("1")).__name__ == "KilledWorker" and list(results.values()) == ["fine"] * 3


@pytest.mark.slow
def test_offline_and_online_algorithms_in_one_study(tmp_path, threads):
    dataset = rlnb.A2C("rlnb/Pendulum-v1", **SMALL).record(400)
    study = dict(seeds=1, steps=50, episodes=2, folder=tmp_path, client=threads, progress=False)
    first = rlnb.compare(["GMPO", ("A2C", SMALL)], (dataset, "rlnb/Pendulum-v1"), **study)
    learn(agent := rlnb.GMPO(dataset), 50)
    assert first.runs["return"][0] == agent.evaluate(2, "rlnb/Pendulum-v1")["return"].mean()
    assert first.runs["error"].isna().all() and first.plot()
    for logs, runs in (dataset, 2), (dataset.split()[0], 3):
        rlnb.compare("GMPO", (logs, "rlnb/Pendulum-v1"), **study)
        assert len(list(tmp_path.glob("runs/*"))) == runs
