"""Steps a second beside the peers, at equal settings: `throughput.py PEERS_PYTHON [TEXT ...]`.

It runs the jobs whose names contain any TEXT, or all. Each side of each job has a fresh process, and one works
at a time. Rows go to results/throughput.csv.
"""

import json
import resource
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any, NamedTuple

STARTED = time.perf_counter()
RESULTS = Path(__file__).parent / "results/throughput.csv"
TURNS, MARK = 3, "answer: "
REPLAY, WARMUP, TAU, EPSILON = 100_000, 200, 0.01, 0.1


class Job(NamedTuple):
    algorithm: str
    task: str
    peers: str
    target: float  # Times the fastest peer
    steps: int  # In a timed interval
    width: int = 64  # Of both hidden layers
    batch: int = 128
    envs: int = 1
    rollout: int = 2048
    epochs: int = 10
    lstm: int | None = None
    compiled: bool = False

    @property
    def interval(self) -> int:
        "Steps for each off-policy update."
        return 4 if self.algorithm == "DQN" else 1


def make_compiled_ppo_job(
    steps: int, envs: int, rollout: int, epochs: int, minibatches: int
) -> dict[str, Job]:
    sizes = dict(envs=envs, rollout=rollout, epochs=epochs, batch=envs * rollout // minibatches)
    job = Job("PPO", "CartPole-v1", "rejax", 2, steps, compiled=True, **sizes)
    return {f"PPO, compiled CartPole, {envs, rollout, epochs, minibatches}": job}


BOTH, LARGE, RECURRENT = "SBX SB3", dict(width=256, batch=256), dict(envs=8, rollout=128)
JOBS = {
    "PPO, CartPole, 1 environment": Job("PPO", "CartPole-v1", BOTH, 4, 4096, batch=64),
    "PPO, CartPole, 8 environments": Job("PPO", "CartPole-v1", "SBX", 4, 16_384, batch=64, envs=8),
    "PPO, HalfCheetah, 8 environments": Job("PPO", "HalfCheetah-v5", "SBX", 2, 16_384, batch=64, envs=8),
    "SAC, Pendulum, 64": Job("SAC", "Pendulum-v1", "SBX", 2, 1500),
    "SAC, Pendulum, 256": Job("SAC", "Pendulum-v1", "SBX", 1.4, 1000, **LARGE),
    "TD3, Pendulum, 64": Job("TD3", "Pendulum-v1", "SBX", 2, 1500),
    "TD3, Pendulum, 256": Job("TD3", "Pendulum-v1", "SBX", 1.4, 1000, **LARGE),
    "DQN, CartPole, 64": Job("DQN", "CartPole-v1", BOTH, 2, 5000),
    "DQN, CartPole, 256": Job("DQN", "CartPole-v1", BOTH, 1.4, 4000, **LARGE),
    **make_compiled_ppo_job(65_536, 8, 256, 10, 32),
    **make_compiled_ppo_job(262_144, 16, 128, 4, 4),
    **make_compiled_ppo_job(262_144, 256, 32, 4, 4),
    "SAC, compiled Pendulum, 64": Job("SAC", "Pendulum-v1", "rejax", 3, 1500, compiled=True),
    "PPO, CartPole, LSTM of 64": Job("PPO", "CartPole-v1", "sb3-contrib", 10, 1024, lstm=64, **RECURRENT),
    "PPO, CartPole, LSTM of 256": Job("PPO", "CartPole-v1", "sb3-contrib", 10, 1024, lstm=256, **RECURRENT),
}

# Train for an interval; the mean return of the latest episodes; and the deterministic action, if it is timed.
Runner = tuple[Callable[[], Any], Callable[[], float], Callable[[], Callable[[], Any]] | None]


def setup_rlnb(job: Job) -> Runner:
    import rlnb

    settings: dict[str, Any] = dict(hidden=(job.width,) * 2, num_envs=job.envs)
    if job.algorithm == "PPO":
        settings |= dict(num_steps=job.rollout, update_epochs=job.epochs)
        settings |= dict(num_minibatches=job.envs * job.rollout // job.batch)
    else:
        settings |= dict(train_batch_size=job.batch, train_interval=job.interval, learning_rate=1e-3)
        settings |= dict(replay_buffer_size=REPLAY, warmup_steps=WARMUP, tau=TAU, n_step=1, layer_norm=False)
    if job.algorithm == "DQN":
        settings |= dict(double=False, dueling=False, exploration_steps=1, final_epsilon=EPSILON)
    if job.lstm:
        settings |= dict(memory="lstm", memory_size=job.lstm, sequence_length=None)
    agent = getattr(rlnb, job.algorithm)("rlnb/" * job.compiled + job.task, **settings)

    def actor() -> Callable[[], Any]:
        policy, obs = agent.deploy(), agent.observation_space.sample()
        return lambda: policy.act(obs)

    return lambda: agent.learn(job.steps, progress=False), lambda: agent.history["return"][-5:].mean(), actor


def setup_baselines(module: str, job: Job) -> Runner:
    from importlib import import_module

    from stable_baselines3.common.env_util import make_vec_env

    networks: dict[str, Any] = dict(net_arch=[job.width] * 2) | (
        dict(lstm_hidden_size=job.lstm) if job.lstm else {}
    )
    settings: dict[str, Any] = dict(batch_size=job.batch, policy_kwargs=networks, seed=0)
    if job.algorithm == "PPO":
        settings |= dict(n_steps=job.rollout, n_epochs=job.epochs)
    else:
        settings |= dict(train_freq=job.interval, learning_rate=1e-3)
        settings |= dict(buffer_size=REPLAY, learning_starts=WARMUP, tau=TAU)
    if job.algorithm == "DQN":
        settings |= dict(exploration_initial_eps=EPSILON, exploration_final_eps=EPSILON)
        settings |= dict(target_update_interval=job.interval)
    algorithm, policy = ("RecurrentPPO", "MlpLstmPolicy") if job.lstm else (job.algorithm, "MlpPolicy")
    model = getattr(import_module(module), algorithm)(policy, make_vec_env(job.task, job.envs, 0), **settings)
    obs = model.observation_space.sample()
    return (
        lambda: model.learn(job.steps, reset_num_timesteps=False),
        lambda: statistics.mean(episode["r"] for episode in list(model.ep_info_buffer)[-5:]),
        lambda: lambda: model.predict(obs, deterministic=True),
    )


def rejax(job: Job) -> Runner:
    "Its evaluation is off the clock. It keeps no training returns, so its return is an evaluation's."
    import jax
    import rejax

    settings: dict[str, Any] = dict(total_timesteps=job.steps, eval_freq=job.steps, num_envs=job.envs)
    if job.algorithm == "PPO":
        settings |= dict(num_steps=job.rollout, num_epochs=job.epochs, normalize_observations=True)
        settings |= dict(num_minibatches=job.envs * job.rollout // job.batch)
        settings |= dict(agent_kwargs=dict(hidden_layer_sizes=(job.width,) * 2, activation="tanh"))
    else:
        settings |= dict(batch_size=job.batch, buffer_size=REPLAY, fill_buffer=WARMUP, learning_rate=1e-3)
        settings |= dict(
            polyak_update=1 - TAU, hidden_layer_sizes=(job.width,) * 2, agent_kwargs=dict(activation="relu")
        )
    whole = getattr(rejax, job.algorithm).create(env=job.task, skip_initial_evaluation=True, **settings)
    algorithm = whole.replace(eval_callback=lambda *_: ())
    states = [algorithm.init_state(jax.random.PRNGKey(0))]
    train = jax.jit(lambda state: algorithm.train(train_state=state)[0]).lower(states[0]).compile()
    return (
        lambda: states.append(jax.block_until_ready(train(states.pop()))),
        lambda: whole.eval_callback(whole, states[0], jax.random.PRNGKey(1))[1].mean(),
        None,
    )


SIDES: dict[str, Callable[[Job], Runner]] = {
    "rlnb": setup_rlnb,
    "SBX": lambda job: setup_baselines("sbx", job),
    "SB3": lambda job: setup_baselines("stable_baselines3", job),
    "sb3-contrib": lambda job: setup_baselines("sb3_contrib", job),
    "rejax": rejax,
}


def serve(side: str, name: str) -> None:
    "Answer each line of input with a line of JSON: the start, then each interval, then the outcome."

    def answer(**figures: Any) -> None:
        print(MARK + json.dumps(figures), flush=True)
        sys.stdin.readline()

    job = JOBS[name]
    learn, score, actor = SIDES[side](job)
    learn()
    started, act = time.perf_counter() - STARTED, None
    if actor and job.width == 64 and job.envs == 1:
        (act := actor())()
    answer(started=started)
    for _ in range(TURNS):
        answer(seconds=timeit.timeit(learn, "import gc; gc.enable()", number=1))
    for _ in range(TURNS):
        answer(act=act and 1000 * timeit.timeit(act, number=1000))
    answer(peak=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, score=round(float(score())))


def run_worker(python: str, side: str, name: str) -> Iterator[dict[str, Any]]:
    "The answers of a process that works only while one is awaited."
    with Popen([python, __file__, side, name], stdin=PIPE, stdout=PIPE, text=True) as process:
        for line in process.stdout:
            if line.startswith(MARK):
                yield json.loads(line.removeprefix(MARK))
                print(file=process.stdin, flush=True)


def measure(name: str, pythons: dict[str, str]) -> list[dict[str, Any]]:
    "The sides take turns, so that a host whose speed drifts treats them alike."
    sides = [run_worker(python, side, name) for side, python in pythons.items()]
    answers = zip(*zip(*sides, strict=True), strict=True)
    return [
        summarize_answers(name, side, JOBS[name], found) for side, found in zip(pythons, answers, strict=True)
    ]


def summarize_answers(name: str, side: str, job: Job, answers: Sequence[dict[str, Any]]) -> dict[str, Any]:
    def each(key: str) -> list[float]:
        return [answer[key] for answer in answers if answer.get(key) is not None]

    seconds = each("seconds")
    speeds = dict(median=statistics.median(seconds), low=max(seconds), high=min(seconds))
    row = dict(job=name, side=side, target=job.target) | {k: round(job.steps / s) for k, s in speeds.items()}
    row |= dict(
        start=round(each("started")[0] - speeds["median"], 1), peak=each("peak")[0], score=each("score")[0]
    )
    return row | (dict(act=round(statistics.median(each("act")), 1)) if each("act") else {})


def main(peers_python: str, *texts: str) -> None:
    import pandas as pd

    for name, job in JOBS.items():
        if texts and not any(text in name for text in texts):
            continue
        rows = measure(name, {"rlnb": sys.executable} | dict.fromkeys(job.peers.split(), peers_python))
        for row in rows:
            print(*row.values(), flush=True)
        others = [pd.read_csv(RESULTS).query("job != @name")] if RESULTS.exists() else []
        table = pd.concat([*others, pd.DataFrame(rows)])
        table.sort_values("job", key=lambda jobs: jobs.map(list(JOBS).index), kind="stable").to_csv(
            RESULTS, index=False
        )


if __name__ == "__main__":
    if sys.argv[1] in SIDES:
        serve(*sys.argv[1:])
    else:
        main(*sys.argv[1:])
