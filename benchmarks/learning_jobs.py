"What the learning suite runs: an agent, a task, a budget and seeds for each job."

from collections.abc import Iterable
from typing import Any, NamedTuple

PEER = "SBX SAC, 4 frames"


class Job(NamedTuple):
    algorithm: str
    task: str
    budgets: tuple[int, ...]  # The steps at which it is evaluated
    goal: float | None = None  # For the median seed
    settings: dict[str, Any] = {}
    seeds: tuple[int, ...] = (0, 1, 2)
    episodes: int = 30

    def describe_settings(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.settings.items())

    def __str__(self) -> str:
        return f"{self.algorithm} on {self.task} {self.describe_settings()}".strip()


def make_jobs(algorithms: str, task: str, budget: int, goal: float | None, **settings: Any) -> list[Job]:
    return [Job(algorithm, task, (budget,), goal, settings) for algorithm in algorithms.split()]


HIDDEN_STATE = [
    Job(algorithm, task, (budget,), goal if algorithm == "RDPG" else None, seeds=seeds)
    for task, budget, goal in [
        ("InvertedPendulum, positions", 30_000, 950),
        ("Hopper, positions", 60_000, 1500),
        ("HalfCheetah, positions", 60_000, 3000),
        ("Pendulum, delayed actions", 20_000, None),
        ("Reacher, noisy positions", 20_000, None),
    ]
    for algorithm, seeds in (("RDPG", (0, 1, 2)), (PEER, (0,)))
]
STABILITY = [
    Job(algorithm, task, (budget, 2 * budget), goal, seeds=(0, 1, 2, 3, 4))
    for algorithm, budget in (("DQN", 40_000), ("SACDiscrete", 40_000), ("PQN", 250_000))
    for task, goal in (("CartPole-v1", 475), ("Acrobot-v1", -120))
]
LONG_SEQUENCES = dict(sequence_length=None, num_steps=512)
MEMORY = [
    job._replace(episodes=200)
    for job in [
        *make_jobs("PPO", "POPGym RepeatPreviousEasy", 100_000, 1, memory="attention"),
        *make_jobs(
            "PPO", "POPGym RepeatPreviousMedium", 200_000, 0.79, memory="attention", sequence_length=64
        ),
        *make_jobs("PPO", "POPGym NoisyPositionOnlyPendulumEasy", 1_000_000, 0.89, memory="gru"),
        *make_jobs("PPO", "Recall, delay 200", 4_000_000, 0.9, memory="mingru", **LONG_SEQUENCES),
        *make_jobs(
            "PPO", "Recall, delay 1000", 1_500_000, 0.9, memory="lru", sequence_length=None, num_steps=2048
        ),
    ]
]
LOCOMOTION = [*make_jobs("TQC", "Hopper-v5", 100_000, 2200), *make_jobs("TQC", "Walker2d-v5", 100_000, 1400)]
GOALS = [
    *make_jobs("SAC", "Reacher, sparse goals", 20_000, 0.9, her=True),
    *make_jobs("SAC", "Reacher, sparse goals", 20_000, None),
]
OTHERS = [
    *make_jobs("PPO PPOKL PPG GradientPPO", "CartPole-v1", 150_000, 475),
    *make_jobs("PG A2C NPG", "CartPole-v1", 500_000, 475),
    *make_jobs("DDPG TD3 SAC", "Pendulum-v1", 20_000, -200),
    *make_jobs("PPO PPOKL PPG GradientPPO NPG", "Pendulum-v1", 1_000_000, -250),
    *make_jobs("PPO DQN", "LunarLander-v3", 1_000_000, 200),
    *make_jobs("PPO", "HalfCheetah-v5", 1_000_000, 1443),
    *make_jobs("PPO", "Hopper-v5", 1_000_000, 2383),
    *make_jobs("TD3 SAC", "Pendulum, positions", 40_000, -220, memory="lstm"),
    *make_jobs("PPO GradientPPO DQN", "CartPole, positions", 500_000, 450, memory="lstm"),
    *make_jobs("PDQN MPDQN SPDQN", "Platform", 160_000, 0.9),
    *make_jobs("PPO", "Taxi", 1_000_000, 0),
    *make_jobs("PPO", "MinAtar Breakout", 2_000_000, 10),
]
REPORTING = HIDDEN_STATE + MEMORY + STABILITY + LOCOMOTION + GOALS + OTHERS


def make_ablation(
    algorithm: str, task: str, thousands: Iterable[int], *variants: dict, seed: int = 100
) -> list[Job]:
    budgets = tuple(1000 * count for count in thousands)
    return [Job(algorithm, task, budgets, None, settings, (seed,), episodes=10) for settings in variants]


CONSTANT_RATE, UNCENTERED = dict(anneal_updates=None), dict(center_entropy=False)
ONE_HEAD = dict(twin_critic=False, target_noise=0)
PLAIN_RDPG = ONE_HEAD | dict(
    observation_differences=False, layer_norm=False, n_step=1, hidden=(64, 64), gamma=0.98, tau=0.02,
    learning_rate=3e-3, actor_learning_rate=3e-3, anneal_updates=7000, anneal_to=0.1,
)  # fmt: skip
DOUBLE_PENDULUM, DISCRETE_PENDULUM = "InvertedDoublePendulum, positions", "InvertedPendulum, discrete"
ONE_CHANGE = dict(observation_differences=False), ONE_HEAD, dict(layer_norm=False), dict(n_step=1)
TUNING = [
    *make_ablation("RDPG", "Walker2d, positions", (20, 40), CONSTANT_RATE, CONSTANT_RATE | ONE_HEAD, PLAIN_RDPG),
    *make_ablation("RDPG", DOUBLE_PENDULUM, (10, 20), CONSTANT_RATE, PLAIN_RDPG),
    *make_ablation("RDPG", DOUBLE_PENDULUM, (10,), {}, *ONE_CHANGE),
    *make_ablation("RDPG", "Swimmer, positions", (20,), {}),
    *make_ablation("RDPG", "LunarLander, delayed actions", (20,), {}),
    *make_ablation("RDPG", "Pusher, noisy positions in millimetres", (20,), {}),
    *make_ablation("TQC", "BipedalWalker-v3", range(20, 41, 5), {}, dict(actor_tau=1), seed=101),
    *make_ablation("DQN", DISCRETE_PENDULUM, range(20, 81, 10), {}),
    *make_ablation("DQN", DISCRETE_PENDULUM, (15, 30, 45), dict(huber_threshold=1, max_grad_norm=10)),
    *make_ablation("DQN", "MountainCar-v0", (20, 40, 60), {}),
    *make_ablation("SACDiscrete", DISCRETE_PENDULUM, range(20, 61, 10), {}, UNCENTERED),
    *make_ablation("SACDiscrete", "MountainCar-v0", (20, 40, 60), {}, UNCENTERED),
    *make_ablation("PQN", DISCRETE_PENDULUM, (150, 200, 300, 400, 500, 600), {}, seed=101),
    *make_ablation("PQN", DISCRETE_PENDULUM, (50, 100, 200, 400), CONSTANT_RATE | dict(final_epsilon=0.05), seed=101),
    *make_ablation("PQN", "MountainCar-v0", (200, 400), {}),
    *(
        job._replace(episodes=64)
        for task, thousands, *variants in [
            ("POPGym RepeatPreviousHard", (100, 200), dict(memory="attention", sequence_length=128)),
            (
                "POPGym NoisyPositionOnlyPendulumMedium", (200, 400, 600),
                dict(memory="gru"), dict(memory="lru", sequence_length=32), dict(memory="attention"),
            ),
        ]
        for job in make_ablation("PPO", task, thousands, *variants)
    ),
]  # fmt: skip
HALVES = {"tuning": TUNING, "reporting": REPORTING}
