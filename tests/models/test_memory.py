"""The connector's one gather against each text's memory put together alone."""

import torch

from repsnet.models.image_tokens import ImageTokens, Standardiser, pool_regions
from repsnet.models.interface import Encoded
from repsnet.models.repsnet.memory import Connector

COUNTS, STUDIES = [1, 3, 2], [2, 0, 2, 1]
FINDINGS, PRIOR_LENGTHS = [[4, 1], [], [1], [0, 1, 2]], [[3, 2], [5], [], [1]]


def written_out(connector, features, study, joint, findings, prior):
    """One text's tokens, and what is added to each of its words."""
    parts = [connector.joint(joint)[None]]
    for image in range(COUNTS[study]):
        regions = pool_regions(features.regions[study, image][None], connector.grid)[0]
        whole = connector.whole(features.whole[study, image])
        parts += [whole[None], connector.region(regions) + connector.position]
    parts += [connector.finding.weight[findings], *map(connector.prior, prior)]
    return torch.cat(parts), connector.cue.weight[findings].sum(dim=0)


def test_a_batchs_memory_and_its_gradients_are_those_of_each_text_alone():
    torch.manual_seed(0)
    connector = Connector(6, 2, 7, 9, 5, 8, 4, dropout=0)
    tokens, joint = torch.randn(6, 17, 6, requires_grad=True), torch.randn(4, 7, requires_grad=True)
    prior = [[torch.randn(n, 9, requires_grad=True) for n in own] for own in PRIOR_LENGTHS]
    images, study = ImageTokens.of(tokens, COUNTS), torch.tensor(STUDIES)
    features = Standardiser(6)(images)
    encoded = Encoded(images, features, [None] * 3, [""] * 4, study, -study, STUDIES, None, [])
    inputs = [tokens, joint, *(text for own in prior for text in own), *connector.parameters()]

    def with_gradients(rows):
        loss = sum(part.sin().sum() for row in rows for part in row)
        return rows, torch.autograd.grad(loss, inputs, retain_graph=True)

    memory = connector(encoded, joint, FINDINGS, prior)
    batched = [(memory.tokens[n, memory.mask[n]], memory.findings_bias[n]) for n in range(4)]
    alone = [
        written_out(connector, features, *own)
        for own in zip(STUDIES, joint, FINDINGS, prior, strict=True)
    ]
    torch.testing.assert_close(with_gradients(batched), with_gradients(alone))
    assert not memory.tokens[~memory.mask].any()
