"""One PING update at the study's size, against PyTorch, eager and compiled."""

import importlib.util
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from harness import measure, report

TRAINED = ("in.weights", "read.weights")


def workload(quick: bool, network: Path | None, steps: int | None = None) -> tuple[Any, Any]:
    """The network, and a batch of encoded MNIST images. Fewer steps give the start of the same spikes."""
    import jaxsnn as snn
    from jaxsnn.train import Batch, mnist_study

    protocol = mnist_study.QUICK if quick else mnist_study.STUDY
    protocol = protocol._replace(steps=steps or protocol.steps)
    images, labels = (x[: protocol.batch_size] for x in snn.data.load_mnist())
    return snn.load(network) if network else protocol.network("ping", 42), Batch(protocol.encode(images, 0), labels)


def prepare_jaxsnn(quick: bool, network: Path | None) -> Callable[[], Any]:
    import jax

    from jaxsnn.train import Dataset, ParallelUpdate, mnist_study

    net, whole = workload(quick, network)
    trainer = mnist_study.study_trainer(net)
    update, state = ParallelUpdate(trainer, whole.samples), trainer.init()
    batch = next(Dataset(whole.inputs, whole.labels).batches(whole.samples, padded=update.padded))
    return lambda: jax.device_get(jax.block_until_ready(update(state, batch))[1])


def prepare_gradients(quick: bool, network: Path | None, steps: int) -> Callable[[], Any]:
    import jax

    from jaxsnn.train import mnist_study

    net, batch = workload(quick, network, steps)
    trainer = mnist_study.study_trainer(net)
    return lambda: jax.device_get(jax.jit(trainer.gradients)(trainer.init().params, batch)[0])


def prepare_torch(quick: bool, network: Path | None, steps: int, compiled: bool) -> Callable[[], Any]:
    """The input and readout products are hoisted out of the time loop, and the loop's step is what is compiled."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    net, batch = workload(quick, network, steps)
    w = {name: torch.tensor(p.weights, dtype=torch.float32, device=device) for name, p in net.projections.items()}
    trained = [w["in"].requires_grad_(), w["read"].requires_grad_()]
    optimizer = torch.optim.Adam(trained, 4e-4)
    spikes_in = torch.tensor(batch.inputs.to_dense().swapaxes(0, 1).copy(), dtype=torch.float32, device=device)
    labels = torch.tensor(batch.labels, dtype=torch.long, device=device)
    dt, beta = 0.1, math.exp(-0.1 / 2)

    class Spike(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, y: Any) -> Any:
            ctx.save_for_backward(y)
            return (y >= 0).float()

        @staticmethod
        def backward(ctx: Any, gradient: Any) -> Any:
            return gradient / (1 + ctx.saved_tensors[0].abs()).square()

    def cell(v: Any, wait: Any, g_e: Any, g_i: Any, capacitance: float, leak: float, refractory: int) -> Any:
        total = leak + g_e + g_i
        change = ((-65 * leak - 80 * g_i) / total - v) * -torch.expm1(total * (-dt / capacitance))
        u = v + torch.lerp(change.detach(), change, 1e-3)
        wait = (wait - 1).clamp(min=0)
        spikes = Spike.apply(u + 50) * (wait == 0)
        wait = wait.masked_fill(spikes > 0, refractory)
        return u.masked_fill(wait > 0, -65), wait, spikes

    def hidden_step(drive: Any, g_e: Any, g_i: Any, g_ei: Any, e: Any, i: Any) -> Any:
        g_e, g_i = beta * g_e + drive, math.exp(-dt / 6) * g_i + i[2] @ w["ie"]
        g_ei = beta * g_ei + e[2] @ w["ei"]
        return g_e, g_i, g_ei, cell(*e[:2], g_e, g_i, 1.0, 0.05, 12), cell(*i[:2], g_ei, 0.0, 0.5, 0.1, 6)

    def at_rest(size: int) -> tuple[Any, Any]:
        def full(value: float, **options: Any) -> Any:
            return torch.full((len(labels), size), value, device=device, **options)

        # Gradients are asked for, as on later steps, so that one compiled step serves all.
        cells = full(-65.0, requires_grad=True), full(0, dtype=torch.int8), full(0.0, requires_grad=True)
        return full(0.0, requires_grad=True), cells

    step = torch.compile(hidden_step, fullgraph=True) if compiled else hidden_step

    def update() -> Any:
        (g_e, e), (g_i, _), (g_ei, i) = (at_rest(net.sizes[name]) for name in "eei")
        state, spikes = (g_e, g_i, g_ei, e, i), []
        for drive in (spikes_in @ w["in"]).unbind():
            state = step(drive, *state)
            spikes.append(state[3][2])
        u = total = 0.0
        for drive in (torch.stack(spikes) @ (w["read"] * ((1 - beta) / dt))).unbind():
            u = beta * u + drive
            total, u = total + u, u - Spike.apply(u - 1)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(total / steps, labels).backward()
        gradients = {path: x.grad.cpu().numpy().copy() for path, x in zip(TRAINED, trained, strict=True)}
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        for weights in trained:
            weights.data.clamp_(min=0)
        return gradients

    return update


def main(
    network: Annotated[Path | None, typer.Option(help="A trained PING network, which spikes more.")] = None,
    torch_steps: Annotated[int, typer.Option(help="PyTorch keeps every step in memory, so it runs fewer.")] = 100,
    quick: bool = False,
) -> None:
    """Time the forward pass, the backward pass and the optimiser. Encoding the images is left out on both sides."""
    samples, steps, _ = workload(quick, network)[1].inputs.shape
    timings = {"jaxsnn": measure(prepare_jaxsnn, quick, network, repeats=2)}
    if importlib.util.find_spec("torch") is None:
        print("PyTorch is not installed, so it is left out")
    else:
        ours = measure(prepare_gradients, quick, network, torch_steps, repeats=0).result
        for mode in ("eager",) if quick else ("eager", "compiled"):
            timing = measure(prepare_torch, quick, network, torch_steps, mode == "compiled", repeats=2)
            error = max(np.linalg.norm(timing.result[p] - ours[p]) / (np.linalg.norm(ours[p]) or 1) for p in TRAINED)
            if not error < 0.01:
                raise ValueError(f"the gradients of PyTorch ({mode}) differ from ours by {error:.1%}")
            print(f"PyTorch, {mode}: gradients over {torch_steps} steps within {error:.1e} of ours")
            timings[f"PyTorch, {mode}"] = timing._replace(later=timing.later * steps / torch_steps)
        print(f"PyTorch ran {torch_steps} steps. Its later time is scaled to {steps}; its first and its peak are not.")
    rates = ", ".join(f"{name.upper()} {timings['jaxsnn'].result[f'{name}_rate_hz']:.1f} Hz" for name in "ei")
    report(f"PING ({'trained' if network else 'untrained'}: {rates}), batch {samples} × {steps} steps", timings)


if __name__ == "__main__":
    typer.run(main)
