"""A cluster's resources, and those that its autoscaler could add. Use inside `ray_session`."""

from collections import Counter
from collections.abc import Mapping, Sequence

from repsnet.errors import RepsNetError
from repsnet.progress import say
from repsnet.ray_internals import (
    autoscaler_refuses,
    draining_nodes,
    has_autoscaled_nodes,
    node_types,
)

Bundle = Mapping[str, float]  # what one worker needs on one node, such as {"CPU": 4, "GPU": 1}

_ROUNDING = 1e-6


def require_resources(bundles: Sequence[Bundle], what: str, remedy: str = "Ask for less") -> None:
    """Fail unless the cluster could run all the bundles at once. Busy resources count as there."""
    if _fits(bundles, _live_nodes()):
        return
    asked = _listed(bundles, "worker")
    if can_give(bundles):
        say(f"waiting for the autoscaler: {what} needs {asked}")
        return
    limit = ", and its autoscaler cannot add enough" if can_grow() else ""
    raise RepsNetError(
        f"{what} needs {asked}. The cluster has {_listed(_live_nodes(), 'node')}{limit}. "
        f"{remedy}, or use a larger cluster."
    )


def can_give(bundles: Sequence[Bundle]) -> bool:
    """Whether the bundles may fit. Asking an autoscaler makes it start to add the nodes."""
    if _fits(bundles, _live_nodes()):
        return True
    if types := node_types():
        count = len(bundles)
        nodes = [size for size, most in types for _ in range(count if most < 0 else most)[:count]]
        return _fits(bundles, nodes)
    return can_grow() and not autoscaler_refuses(bundles)


def can_grow() -> bool:
    """Whether the cluster has an autoscaler."""
    return bool(node_types()) or has_autoscaled_nodes()


def largest_node(resource: str) -> float:
    """The most of a resource, such as "CPU", that one actor is known to be able to get.

    Most autoscalers do not publish their node types, so this is 0 on a cluster scaled to zero.
    """
    nodes = [*_live_nodes(), *(size for size, _ in node_types())]
    return float(max((node.get(resource, 0) for node in nodes), default=0))


def room_for(bundle: Bundle) -> int:
    """How many such workers the nodes that are up could hold."""
    needs = {name: amount for name, amount in bundle.items() if amount}
    return sum(
        int(min((node.get(name, 0) / needs[name] + _ROUNDING for name in needs), default=1))
        for node in _live_nodes()
    )


def offers_gpus(*, expected: bool) -> bool:
    """Whether a worker can get a GPU.

    A cluster that has scaled down shows none until it is asked, and it is asked only if `expected`.
    """
    if largest_node("GPU") >= 1:
        return True
    return expected and can_grow() and can_give([{"CPU": 1, "GPU": 1}])


def _live_nodes() -> list[Bundle]:
    import ray

    nodes, draining = ray.nodes(), draining_nodes()  # type: ignore[no-untyped-call]
    return [one["Resources"] for one in nodes if one["Alive"] and one["NodeID"] not in draining]


def _fits(bundles: Sequence[Bundle], nodes: Sequence[Bundle]) -> bool:
    """Whether the bundles fit, by first-fit decreasing: exact when they are alike."""
    free = [dict(node) for node in sorted(nodes, key=lambda node: node.get("GPU", 0))]
    for bundle in sorted(bundles, key=lambda b: (b.get("GPU", 0), b.get("CPU", 0)), reverse=True):
        for node in free:
            if all(node.get(name, 0) + _ROUNDING >= amount for name, amount in bundle.items()):
                node.update({name: node.get(name, 0) - amount for name, amount in bundle.items()})
                break
        else:
            return False
    return True


def _listed(bundles: Sequence[Bundle], noun: str) -> str:
    """The bundles in words, as in "2 nodes with 4 CPUs and 1 GPU, 1 node with 2 CPUs"."""

    def counted(number: float, word: str) -> str:
        return f"{number:g} {word}{'' if number == 1 else 's'}"

    with_gpus = noun == "node" or any(bundle.get("GPU") for bundle in bundles)
    names = ("CPU", "GPU") if with_gpus else ("CPU",)
    sizes = Counter(" and ".join(counted(b.get(name, 0), name) for name in names) for b in bundles)
    return ", ".join(f"{counted(count, noun)} with {size}" for size, count in sizes.most_common())
