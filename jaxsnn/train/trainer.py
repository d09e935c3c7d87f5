"""The pure pieces of training: the loss, its gradients and the update."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax.training import train_state
from jax import Array

from jaxsnn._util.pytree import Node, evolve, is_traced, static
from jaxsnn.arithmetic.aware import Aware
from jaxsnn.network.network import Network
from jaxsnn.quant.clipping import clip
from jaxsnn.train.dataset import Batch
from jaxsnn.train.dropout import dropout_by_population, with_dropout
from jaxsnn.train.objective import Metrics, Objective
from jaxsnn.train.selection import WEIGHTS, Constraint, Patterns, check_constraint, constrain, select
from jaxsnn.train.tying import tie, tied_by_channel

Params = Mapping[str, Any]


class TrainState(train_state.TrainState):
    """Flax's train state, as `Trainer.init` and `Trainer.update` give it.

    Attributes:
        step: The updates that were taken.
        apply_fn: The trainer's `loss`.
        params: The trainable leaves by path, each in its own shape.
        tx: The optax optimiser.
        opt_state: The optimiser's state.
        skipped: The updates that were left out because they were not finite.
    """

    skipped: Any = 0


class Trainer(Node):
    """How to train `net`. Its methods are pure: `jax.jit(trainer.update)` is a training step.

    Args:
        net: The network, not quantized. Training starts from its values.
        objective: An `Objective`, or only its readout.
        optimizer: Any optax optimiser.
        trainable: Paths or globs. The other leaves stay on the host, exactly as they are.
        constraints: By path or glob, what is enforced after each update: "nonnegative", "nonpositive",
            "keep_sign", or bounds (low, high), of which one may be None.
        dropout: By spiking population or glob, the probability that a spike is lost, as in `with_dropout`.
            It acts in `loss`, and so in updates, but not in validation or in the trained network.

    Example:
        >>> import optax
        >>> net = snn.Network({"out": snn.Leaky(2)}, {"in": snn.Dense("input", "out", np.zeros((2, 2)))})
        >>> trainer = snn.train.Trainer(net, "out", optax.sgd(1.0))
        >>> batch = snn.train.Batch(np.eye(2, dtype=bool)[:, None], np.array([0, 1]))
        >>> state, metrics = jax.jit(trainer.update)(trainer.init(), batch)
        >>> state.params["in.weights"].tolist()
        [[0.25, -0.25], [-0.25, 0.25]]
    """

    net: Network
    objective: Objective
    optimizer: optax.GradientTransformation = static()
    trainable: tuple[str, ...] = static()
    constraints: tuple[tuple[str, Constraint], ...] = static()
    tied: tuple[tuple[str, int], ...] = static()  # the parameters with one value per channel, and their channels
    dropout: tuple[tuple[str, float], ...] = static()

    def __init__(
        self,
        net: Network,
        objective: Objective | str,
        optimizer: optax.GradientTransformation | optax.MultiSteps,
        *,
        trainable: Patterns = WEIGHTS,
        constraints: Mapping[str, Constraint] | None = None,
        dropout: Mapping[str, float] | None = None,
    ) -> None:
        objective = Objective(objective) if isinstance(objective, str) else objective
        if not isinstance(net, Network) or net.encoding is not None:
            raise ValueError("only an snn.Network that is not quantized can be trained")
        if objective.arithmetic.spike_dtype == bool:
            raise ValueError(
                f"spikes carry no gradient in {objective.arithmetic!r}; "
                "expected a Float with a surrogate, or a quantisation-aware arithmetic"
            )
        if isinstance(optimizer, optax.MultiSteps):
            optimizer = optimizer.gradient_transformation()
        if not isinstance(optimizer, optax.GradientTransformation):
            raise ValueError(f"optimizer is {optimizer!r}; expected an optax optimiser, such as optax.adam(1e-3)")
        if not (paths := select(net.params(), trainable, "trainable")):
            raise ValueError("trainable is empty; expected paths or globs, such as '*.weights'")
        rules = tuple(
            (path, check_constraint(pattern, constraint))
            for pattern, constraint in (constraints or {}).items()
            for path in select(paths, pattern, "constraints")
        )
        vars(self).update(net=net, objective=objective, optimizer=optimizer, trainable=paths, constraints=rules)
        vars(self).update(tied=tied_by_channel(net, paths))
        vars(self).update(dropout=tuple(dropout_by_population(net, {} if dropout is None else dropout).items()))

    def init(self) -> TrainState:
        """The state before the first update."""
        initial = self.net.params()
        params: Any = {path: jnp.asarray(initial[path]) for path in self.trainable}
        zero = jnp.zeros((), jnp.int32)
        return TrainState(zero, self.loss, params, self.optimizer, self.optimizer.init(params), zero)

    def loss(self, params: Params, batch: Batch) -> tuple[Array, Metrics]:
        """The objective's loss and metrics on `batch`, with `params` in the network."""
        tied = {path: tie(params[path], channels) for path, channels in self.tied if path in params}
        net = self.net.with_params({**params, **tied})
        return self.objective(self._with_dropout(net, batch) if self.dropout else net, batch)

    def gradients(self, params: Params, batch: Batch) -> tuple[Params, Metrics]:
        """The loss's gradients, by path like `params`, and the metrics."""
        return jax.grad(self.loss, has_aux=True)(params, batch)

    def apply(self, state: TrainState, gradients: Params) -> TrainState:
        """The optimiser's step, then the constraints. A step that is not finite is skipped and counted."""
        new = state.apply_gradients(grads=gradients)
        finite = jnp.isfinite(optax.tree.norm(gradients) + optax.tree.norm(new.params))
        params, initial = dict(new.params), self.net.params()
        for path, constraint in self.constraints:
            params[path] = constrain(params[path], constraint, initial[path])
        for name, projection in self.net.projections.items():
            for field, bounds in projection.ranges.items():
                if (path := f"{name}.{field}") in params:
                    params[path] = jnp.clip(params[path], *bounds)
        if isinstance(self.objective.arithmetic, Aware):  # so that the result still quantizes
            clipped = clip(self.net.with_params(params), self.objective.arithmetic).params()
            params = {path: clipped[path] for path in params}
        taken, skipped = new.replace(params=params), state.replace(skipped=state.skipped + 1)
        return jax.tree.map(lambda a, b: jnp.where(finite, a, b), taken, skipped)

    def update(self, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        """One training step: the next state, and the batch's metrics before the step."""
        gradients, metrics = self.gradients(state.params, batch)
        return self.apply(state, gradients), metrics

    def _with_dropout(self, net: Network, batch: Batch) -> Network:
        if batch.seeds is None:
            raise ValueError("dropout needs new seeds in each batch; use Dataset.batches, or Batch(..., seeds=...)")
        lossy = with_dropout(net, dict(self.dropout))
        if not isinstance(self.objective.arithmetic, Aware):
            return lossy
        # Dropout has enlarged the weights. Traced ones saturate by themselves, but frozen ones would be refused.
        clipped = clip(evolve(lossy, populations=net.populations), self.objective.arithmetic).projections
        frozen = {name: clipped[name] for name, p in net.projections.items() if not is_traced((p.weights, p.scale))}
        return evolve(lossy, projections=lossy.projections | frozen)
