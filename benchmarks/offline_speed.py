"""A gradient step of each phase, and `act`, beside GenerativeRL: `offline_speed.py PEERS_PYTHON`.

Both libraries have 8 observations, 2 actions, and rlnb's default networks, batches and solver steps. Each
has a fresh process, and one runs at a time. Rows go to results/offline_speed.csv.
"""

import json
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import numpy as np

RESULTS = Path(__file__).parent / "results/offline_speed.csv"
ROWS, OBS, ACTIONS = 5000, 8, 2
rng = np.random.default_rng(0)
DATA = {
    "obs": rng.normal(size=(ROWS, OBS)),
    "action": rng.uniform(-1, 1, (ROWS, ACTIONS)),
    "reward": rng.normal(size=ROWS),
    "next_obs": rng.normal(size=(ROWS, OBS)),
    "terminated": rng.random(ROWS) < 0.01,
}
ONE = np.zeros(OBS, np.float32)
# GenerativeRL imports these, but none is used here. Its wheel lacks some, and PyPI's torchvision does not load
# beside a CPU-only PyTorch.
UNUSED = [
    "grl.generative_models.bridge_flow_model.schrodinger_bridge_conditional_flow_model",
    "grl.neural_network.transformers.maxvit",
    "torchvision",
    "torchvision.models",
]


def time_milliseconds(work: Callable[[], Any]) -> float:
    "The median of five intervals of about a quarter of a second."
    work()
    number = max(1, int(0.25 / (timeit.timeit(work, number=3) / 3)))
    return 1000 * statistics.median(timeit.repeat(work, number=number, repeat=5)) / number


def time_rlnb() -> dict[str, float]:
    import rlnb

    class Timer(rlnb.Callback):
        "Times chunks of 200 steps. The median leaves out each phase's first, which compiles."

        every = 200

        def on_update_start(self, agent: Any, samples: Any) -> None:
            self.job, self.started = f"{agent}, {agent.phase} step", time.perf_counter()

        def on_chunk_end(self, agent: Any, metrics: dict[str, float]) -> None:
            chunks.setdefault(self.job, []).append(1000 * (time.perf_counter() - self.started) / self.every)

    data, chunks, found = rlnb.Dataset.from_arrays(**DATA), {}, {}
    for name in rlnb.core.registry.GENERATIVE_ALGORITHMS:
        agent = getattr(rlnb, name)(data)
        agent.learn(1000, progress=False, callbacks=[Timer()])
        policy = agent.deploy()
        sampler = type(policy)(policy.config.with_stochastic(True), policy.model)
        found[f"{name}, act"] = time_milliseconds(lambda sampler=sampler: sampler.act(ONE))
        found[f"{name}, deterministic act"] = time_milliseconds(lambda policy=policy: policy.act(ONE))
    return {job: statistics.median(times) for job, times in chunks.items()} | found


def make_baseline_policies() -> dict[str, Any]:
    import torch
    from easydict import EasyDict
    from grl.algorithms import gmpg, gmpo, idql, qgpo, srpo
    from grl.neural_network import MultiLayerPerceptron

    def mlp(inputs: int, layers: int, outputs: int, activation: str) -> dict:
        sizes = dict(hidden_sizes=[inputs] + [128] * layers, output_size=outputs, activation=activation)
        return dict(backbone=dict(type="ConcatenateMLP", args=sizes))

    def field(outputs: int) -> dict:
        encoder = dict(type="GaussianFourierProjectionTimeEncoder", args=dict(embed_dim=16, scale=1.0))
        return mlp(16 + ACTIONS + OBS, 3, outputs, "swish") | dict(t_encoder=encoder)

    critic = dict(q_alpha=1, DoubleQNetwork=mlp(OBS + ACTIONS, 2, 1, "relu"), VNetwork=mlp(OBS, 2, 1, "relu"))
    base = dict(device="cpu", x_size=ACTIONS, alpha=3.0, beta=0.02, energy_guidance=field(1))
    diffusion = base | dict(
        path=dict(type="linear_vp_sde", beta_0=0.1, beta_1=20.0),
        model=dict(type="noise_function", args=field(ACTIONS)),
        solver=dict(type="DPMSolver", args=dict(order=2, device="cpu", steps=10)),
    )
    flow = base | dict(
        path=dict(type="gvp"),
        model=dict(type="velocity_function", args=field(ACTIONS)),
        solver=dict(type="ODESolver", args=dict(ode_solver="midpoint", library="torchdiffeq")),
    )
    config = EasyDict(
        device="cpu", critic=critic, diffusion_model=diffusion, model=flow, model_type="DiffusionModel",
        model_loss_type="flow_matching", repeat_sample_batch=32,
        policy_model=dict(state_dim=OBS, action_dim=ACTIONS, layer=2),
    )  # fmt: skip
    classes = qgpo.QGPOPolicy, srpo.SRPOPolicy, gmpo.GMPOPolicy, gmpg.GMPGPolicy, idql.IDQLPolicy
    policies = {cls.__name__[:4]: cls(config) for cls in classes}
    # Its width is fixed at 256.
    policies["SRPO"].policy.net = MultiLayerPerceptron(
        [OBS, 128, 128], ACTIONS, "relu", final_activation="tanh"
    )
    return policies | {"agents": torch.nn.ModuleDict({f"{k}Policy": v for k, v in policies.items()})}


def time_generative_rl() -> dict[str, float]:
    "Its own losses and agents. Batches are cut from tensors, which spares it its replay buffer and logger."
    for name in UNUSED:
        sys.modules[name] = MagicMock(__spec__=ModuleSpec(name, None))
    import torch
    from easydict import EasyDict
    from grl.agents import gm, idql, qgpo, srpo

    p = make_baseline_policies()
    columns = [torch.tensor(x, dtype=torch.float32).reshape(ROWS, -1) for x in DATA.values()]
    columns.append(torch.rand(ROWS, 16, ACTIONS))

    def step(module: Any, size: int, loss: Callable, critic: bool = False) -> float:
        adam = torch.optim.Adam([weight for weight in module.parameters() if weight.requires_grad], 1e-4)

        def work() -> None:
            index = torch.randint(ROWS, (size,))
            adam.zero_grad()
            loss(*(column[index] for column in columns)).mean().backward()
            adam.step()
            if critic:
                for slow, fast in zip(module.q_target.parameters(), module.q.parameters(), strict=True):
                    slow.data.lerp_(fast.data, 0.02)

        return time_milliseconds(work)

    def iql(s: Any, a: Any, r: Any, s2: Any, d: Any, _: Any) -> Any:
        v_loss, next_v = p["GMPO"].critic.v_loss(s, a, s2, 0.7)
        return v_loss + p["GMPO"].critic.iql_q_loss(s, a, r, d, next_v, 0.99)[0]

    def behaviour(name: str, module: Any) -> float:
        return step(module, 256, lambda s, a, *_: p[name].behaviour_policy_loss(a, s))

    q, weighted = p["QGPO"], p["GMPO"].policy_optimization_loss_by_advantage_weighted_regression
    found = {
        "QGPO, behaviour step": behaviour("QGPO", q.diffusion_model.model),
        "QGPO, critic step": step(q.critic, 256, lambda s, a, *rest: q.q_loss(a, s, *rest, 0.99), True),
        "QGPO, guidance step": step(
            q.diffusion_model.energy_guidance, 64, lambda s, *rest: q.energy_guidance_loss(s, rest[-1])
        ),
        "SRPO, policy step": step(p["SRPO"].policy, 256, lambda s, *_: p["SRPO"].srpo_actor_loss(s)[0]),
        "GMPO, critic step": step(p["GMPO"].critic, 256, iql, True),
        "GMPO, policy step": step(p["GMPO"].guided_model, 256, lambda s, a, *_: weighted(a, s)[0]),
        "GMPG, behaviour step": behaviour("GMPG", p["GMPG"].base_model),
        "GMPG, policy step": step(
            p["GMPG"].guided_model, 32, lambda s, *_: p["GMPG"].policy_gradient_loss(s, 9)[0]
        ),
    }
    settings = EasyDict(device="cpu", t_span=None)
    agents = {
        "QGPO": qgpo.QGPOAgent(settings, p["agents"]),
        "SRPO": srpo.SRPOAgent(settings, p["agents"]),
        "GMPO": gm.GPAgent(EasyDict(device="cpu", t_span=9), p["GMPO"].guided_model),
        "IDQL": idql.IDQLAgent(settings, p["agents"]),
    }
    return found | {
        f"{k}, act": time_milliseconds(lambda agent=agent: agent.act(ONE)) for k, agent in agents.items()
    }


LIBRARIES = {"GenerativeRL": time_generative_rl, "rlnb": time_rlnb}


def main(peers_python: str) -> None:
    import pandas as pd

    def run(library: str) -> dict[str, float]:
        python = sys.executable if library == "rlnb" else peers_python
        return json.loads(subprocess.check_output([python, __file__, library], text=True).splitlines()[-1])

    table = pd.DataFrame({library: run(library) for library in LIBRARIES}).round(4)
    table.to_csv(RESULTS)
    print(table)


if __name__ == "__main__":
    if sys.argv[1] in LIBRARIES:
        print(json.dumps(LIBRARIES[sys.argv[1]]()))
    else:
        main(sys.argv[1])
