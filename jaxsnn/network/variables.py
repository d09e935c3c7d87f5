"""The variables that users name in a network, to record, to average or to decide by."""

from typing import Any

from jaxsnn._util import checks
from jaxsnn._util.paths import owner_of
from jaxsnn.network.network import Network


def check_path(net: Network, path: Any, purpose: str) -> str:
    """The population that `path` names."""
    if not isinstance(path, str) or "." not in path:
        raise ValueError(f"{purpose} has {path!r}; expected population.variable, such as '{min(net.populations)}.v'")
    population = owner_of(path)
    checks.one_of(f"the population of {path!r} in {purpose}", population, net.populations)
    return population


def decision_path(net: Network, decision: str | None) -> str | None:
    """The variable whose highest mean decides. By default the output of the one population that no other hears."""
    if decision is None:
        heard = {p.source for p in net.projections.values() if p.source != p.target}
        outputs = [name for name in net.populations if name not in heard]
        if len(outputs) != 1:
            return None
        decision = outputs[0]
    if decision in net.populations:
        return f"{decision}.{net.populations[decision].output}"
    if "." not in str(decision):
        checks.one_of("decision", decision, net.populations)
    check_path(net, decision, "decision")
    return decision
