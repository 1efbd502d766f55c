"""Copying weights from another RepsNet, row by row where the label spaces differ."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from repsnet.models.interface import CopiedWeights
from repsnet.models.repsnet.earlier import change_values
from repsnet.models.repsnet.network import Network
from repsnet.text.answers import normalise_question

# Fitted to the data at hand, whatever the other model had.
_REFITTED = (
    "classifier.probe",
    "classifier.scales",
    "planner.",
    "change_planner.",
    "slice_scorer.",
    "vote.",
)


@torch.no_grad()
def copy_weights(network: Network, source: Network) -> CopiedWeights:
    """Copy every weight that means the same in both models, and list what was copied."""
    old = source.state_dict()
    foreign = _foreign_prefixes(network, source)
    rows = list(zip(_named_rows(network), _named_rows(source), strict=True))
    loaded: list[str] = []
    partly: list[str] = []
    fresh: list[str] = []
    for name, tensor in network.state_dict().items():
        if name not in old or name.startswith(foreign + _REFITTED):
            fresh.append(name)
            continue
        named = next(((new, was) for (own, new), (_, was) in rows if name in own), None)
        if named and named[0] != named[1]:
            (partly if _copy_rows(tensor, old[name], *named) else fresh).append(name)
        elif tensor.shape == old[name].shape:
            tensor.copy_(old[name])
            loaded.append(name)
        else:
            fresh.append(name)
    return CopiedWeights(loaded, partly, fresh)


def _foreign_prefixes(network: Network, source: Network) -> tuple[str, ...]:
    """Another backbone's weights may have the same names and shapes, but not the same meaning."""
    dependents = {
        "vision": ("vision.", "scout.", "roles.", "standardiser."),
        "text": ("text.",),
        "decoder": ("decoder.",),
    }
    return tuple(
        prefix
        for role, prefixes in dependents.items()
        if getattr(network.settings.model, role).backbone
        != getattr(source.settings.model, role).backbone
        for prefix in prefixes
    )


def _named_rows(network: Network) -> list[tuple[set[str], Sequence[Hashable]]]:
    """The weights that have a row for each answer, field, finding or token, with those names."""
    task = network.task
    answers = list(task.answer_counts)
    fields = [normalise_question(field.question) for field in task.fields]
    named: list[tuple[set[str], Sequence[Hashable]]] = [
        ({"classifier.output.weight", "classifier.output.bias"}, answers),
        ({"field_names.weight"}, ["", *fields]),
        (
            {"memory_builder.finding.weight", "memory_builder.cue.weight"},
            [(fields[f], answers[a]) for f, a in task.values],
        ),
        (
            {"memory_builder.earlier.change.weight", "memory_builder.earlier.cue.weight"},
            change_values(task),
        ),
    ]
    if network.decoder is None:
        named.append((set(), []))
    else:
        model = network.decoder.backbone
        ends = [model.get_input_embeddings(), model.get_output_embeddings()]
        tensors = [tensor for module in ends for tensor in module.parameters()]
        names = {
            name
            for name, parameter in network.named_parameters(remove_duplicate=False)
            if any(parameter is tensor for tensor in tensors)
        }
        named.append((names, [*map(network.decoder.spec.tokenizer().id_to_token, task.tokens)]))
    if network.text is None:
        named.append((set(), []))
    else:  # a debug text encoder takes its vocabulary from the data
        words = network.text.spec.tokenizer().get_vocab()
        name = "text.backbone.embeddings.word_embeddings.weight"
        named.append(({name}, sorted(words, key=words.__getitem__)))
    return named


def _copy_rows(
    tensor: Tensor, old: Tensor, names: Sequence[Hashable], old_names: Sequence[Hashable]
) -> bool:
    indices = {name: index for index, name in enumerate(old_names)}
    shared = [index for index, name in enumerate(names) if name in indices]
    if not shared or tensor.shape[1:] != old.shape[1:]:
        return False
    tensor[shared] = old[[indices[names[index]] for index in shared]].to(tensor.device)
    return True
