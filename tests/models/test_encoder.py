import math

import pytest
import torch

from repsnet.models.encoders.text import TextFeatures
from repsnet.models.image_tokens import NormalisedFeatures
from repsnet.models.repsnet.contrastive import contrastive_loss
from repsnet.models.repsnet.fusion import BilinearAttention


@pytest.fixture
def fusion():
    torch.manual_seed(0)
    return BilinearAttention(channels=6, grid=2, text_width=5, width=8, glimpses=2, dropout=0)


def bilinear_attention(fusion, regions, whole, words):
    """One question about one study, pair by pair."""
    places = (fusion.rows + fusion.columns).flatten(0, 1)
    sides = torch.cat([fusion.whole(whole), (fusion.region(regions) + places).flatten(0, 1)])
    keys, *values = sides.relu().chunk(3, dim=1)
    question = fusion.word(words)
    logits = torch.einsum("td,gd,rd->gtr", fusion.query(question).relu(), fusion.rank[:, 0], keys)
    for glimpse, value in enumerate(values):
        attention = logits[glimpse].exp() / logits[glimpse].exp().sum()
        own = fusion.word_values[glimpse](question).relu()
        joint = torch.einsum("td,tr,rd->d", own, attention, value)
        question = question + fusion.outputs[glimpse](joint)
    return question.mean(dim=0)


def test_a_padded_batch_equals_bilinear_attention_written_out(fusion):
    images, lengths, study = [3, 1], [4, 2, 3], [1, 0, 1]
    seen = NormalisedFeatures(
        torch.randn(2, 3, 4, 6), torch.randn(2, 3, 12), torch.arange(3) < torch.tensor([images]).T
    )
    words = TextFeatures(torch.randn(3, 4, 5), torch.arange(4) < torch.tensor([lengths]).T)
    expected = [
        bilinear_attention(
            fusion, seen.regions[s, : images[s]], seen.whole[s, : images[s]], words.tokens[q, :n]
        )
        for q, (s, n) in enumerate(zip(study, lengths, strict=True))
    ]
    torch.testing.assert_close(fusion(seen, words, study), torch.stack(expected))


def test_the_contrastive_loss_is_equation_2_in_both_directions():
    queries = torch.tensor([[1.0, 0.0], [0.6, 0.8]])
    keys = torch.tensor([[1.0, 0.0], [0.0, 1.0]])
    margins = (1.0 - 0.0, 0.8 - 0.6, 1.0 - 0.6, 0.8 - 0.0)  # own pair less the other, each way
    expected = sum(math.log(1 + math.exp(-margin / 0.5)) for margin in margins)
    loss = contrastive_loss(queries, keys, torch.eye(2, dtype=torch.bool), temperature=0.5)
    assert float(loss) == pytest.approx(expected)


def test_rows_with_the_same_answer_are_not_pushed_apart():
    def push(positive):
        queries = torch.tensor([[1.0, 0.0], [1.0, 0.0]], requires_grad=True)
        keys = torch.tensor([[0.8, 0.6], [0.8, -0.6]])
        contrastive_loss(queries, keys, positive, 0.1).backward()
        return float(queries.grad.abs().sum())

    assert push(torch.ones(2, 2, dtype=torch.bool)) == pytest.approx(0, abs=1e-6)
    assert push(torch.eye(2, dtype=torch.bool)) > 1


@pytest.mark.parametrize("architecture", ["resnet", "resnext", "vit", "cvt", "dinov2"])
def test_every_architecture_gives_tokens_on_the_14_by_14_grid(components, architecture):
    overrides = [f"model.vision.backbone=random:{architecture}", "model.vision.grid=14"]
    vision = components(*overrides, "model.blind=true").model.vision
    tokens = vision(torch.randint(0, 256, (2, 3, 64, 64), dtype=torch.uint8))
    assert tokens.shape == (2, 1 + 14 * 14, vision.channels)
    assert not torch.equal(tokens[0], tokens[1])


def test_weighting_rare_answers_leaves_the_probabilities_those_of_the_data(components):
    network = components("model.findings.rare_weight=1", "model.dropout=0").model
    classifier, field = network.classifier, network.task.fields[0]
    labels = torch.tensor(
        [network.task.label(a) for a, n in field.answers.items() for _ in range(n)]
    )
    fields, joint = torch.zeros_like(labels), torch.zeros(len(labels), 32)
    weights = classifier.weights[fields, labels]
    totals = [float(weights[labels == label].sum()) for label in labels.unique()]
    assert totals == pytest.approx([len(labels) / len(totals)] * len(totals))

    optimiser = torch.optim.Adam(classifier.parameters(), 0.01)
    for _ in range(150):
        optimiser.zero_grad()
        classifier.loss(joint, fields, labels).backward()
        optimiser.step()
    chances = (
        classifier(joint[:1], torch.zeros(1, 64), fields[:1]).logits(classifier.scales).softmax(-1)
    )
    shares = labels.bincount(minlength=chances.shape[1]) / len(labels)
    torch.testing.assert_close(chances[0], shares, atol=0.01, rtol=0)
