import pytest
import torch

from repsnet.data.dataset import Dataset
from repsnet.errors import RepsNetError
from repsnet.inference.predictor import Predictor
from repsnet.models.repsnet.kernel_head import KernelRidgeHead
from repsnet.models.task import Task
from repsnet.settings.schema import VoteConfig
from repsnet.training.run import train_local

VOTING = "model.vote.weight=16"


def test_a_saved_vote_recalls_answers_that_the_network_has_not_learned(debug_settings, riddles):
    data = Dataset(riddles)

    def recalled(*overrides):
        settings = debug_settings(f"data={riddles}", "train.epochs=1", *overrides)
        model, right = Predictor.load(train_local(settings, overwrite=True).run), []
        for case in data.cases("train"):
            [row] = [row for row in case.examples if "shade" in row.question]
            reply = model.answer([data.image(case.study.images[0].sha256)], [row.question])
            right.append(reply.answers[0].answer == row.answer)
        return sum(right) / len(right)

    assert recalled() < 0.6 < 0.9 < recalled(VOTING)


def test_rewordings_share_their_examples_if_they_take_the_same_answers():
    """Questions 0 and 1 take the answers 0 and 1. Question 2 is worded like 1, and takes 2."""
    words = torch.tensor([[1, 0, 0], [0, 1, 0], [0, 1, 0.7]])
    asked, labels = torch.tensor([[0, 0, 1, 1, 2, 2], [0, 1, 0, 1, 2, 2]]).repeat(1, 10)
    studies = torch.eye(60)
    studies[4] = studies[1]  # it was asked questions 0 and 2
    counts = {"a": 20, "b": 20, "c": 20}
    task = Task(answers=[*counts], answer_counts=counts, fields=[], kinds={}, uses_context=False)

    def lead(share):
        vote = KernelRidgeHead(task, 60, 3, VoteConfig(weight=1, by_answers=share))
        vote.fit(studies, words[asked], labels, torch.eye(3) if share else None)
        scores = vote(studies[1:2], words[1:2])[0]
        return float(scores[1] - scores[2])

    assert lead(0.9) > 2 * lead(0) > 0


@pytest.mark.parametrize("blind", [False, True])
@torch.no_grad()
def test_only_training_questions_outside_the_fields_vote_and_are_voted_on(
    components, riddles, blind
):
    own, data = components(f"data={riddles}", VOTING, f"model.blind={blind}"), Dataset(riddles)
    network = own.model
    assert network.vote.says.any(dim=1).sum() == network.vote.n_support == data.count("train")
    encoded = network.encode_cases(data, list(data.cases("validation")))
    voted = network.classify(encoded)
    network.vote = None
    changed = (voted.fused != network.classify(encoded).fused).any(dim=1)
    assert torch.equal(changed, encoded.field < 0) and voted.fused.isfinite().all()


def test_too_many_voters_are_sampled(components, riddles):
    says = components(f"data={riddles}", VOTING, "model.vote.max_support=12").model.vote.says
    assert len(says) == 12 and says.any(dim=1).sum() > 6


def test_a_dataset_of_fields_alone_has_no_vote(components):
    assert components(VOTING).model.vote is None


def test_a_vote_on_an_encoder_that_moves_is_refused(debug_settings):
    with pytest.raises(RepsNetError, match=r"model\.text\.frozen=true"):
        debug_settings(VOTING, "model.text.frozen=false")
