"""A batched reply agrees with the same request alone, and streamed text equals the final one."""

from collections import defaultdict
from dataclasses import replace

import pytest
from PIL import Image

from repsnet.data.phantoms import SIDE_QUESTION
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.errors import RepsNetError
from repsnet.inference.predictor import Predictor, StudyInput
from repsnet.models.encoders.vision import VisionEncoder
from repsnet.retrieval.index import SearchResult
from repsnet.training.run import train_local


def assert_equal_but_for_rounding(ours, theirs, tolerance=0.01):
    """Within the tolerances of docs/predicting.md."""
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        for key in ours:
            own = 0.05 if key in ("words", "heatmaps") else tolerance
            assert_equal_but_for_rounding(ours[key], theirs[key], own)
    elif isinstance(ours, list):
        for pair in zip(ours, theirs, strict=True):
            assert_equal_but_for_rounding(*pair, tolerance)
    else:
        assert ours == (pytest.approx(theirs, abs=tolerance) if isinstance(ours, float) else theirs)


@pytest.fixture
def fast_run(debug_settings):
    """Its encoder computes in bf16 where the processor has that, as a real preset's does."""
    return train_local(debug_settings("train.precision=auto")).run


def mixed(pictures):
    long = "Is there any sign of a small pleural effusion at the base of the left lung?"
    return [
        StudyInput(pictures[:1], heatmaps=True),
        StudyInput(pictures[1:5], [SIDE_QUESTION, long], "pain left", heatmaps=True),
        StudyInput([Image.new("RGB", (300, 20), "red")], ["Why?"], kinds=["closed"]),
        StudyInput(
            pictures[5:7], [long, SIDE_QUESTION, "Well?"], "pain right and a cough for a week"
        ),
    ]


@pytest.mark.parametrize(
    ("run", "beams"), [("debug_run", 1), ("debug_run", 3), ("fast_run", 1), ("context_run", 1)]
)
@pytest.mark.slow
def test_a_batched_reply_equals_the_same_request_alone(request, pictures, run, beams):
    model = Predictor.load(request.getfixturevalue(run), [f"decoding.beams={beams}"])
    queries = mixed(pictures)
    if run != "context_run":
        queries.append(
            StudyInput(pictures[:3], ["Well?", FINDINGS_QUESTION], None, ["open", None], True)
        )
    # A blind model has cases that tie, so rounding picks which are shown; their similarity holds.
    cases = {"answers": {"__all__": {"evidence": {"__all__": {"answer", "case", "question"}}}}}
    tied = cases if run == "context_run" else None
    alone = [model.answer_all([query])[0].model_dump(exclude=tied) for query in queries]
    for order in (slice(None), slice(None, None, -1)):
        together = [reply.model_dump(exclude=tied) for reply in model.answer_all(queries[order])]
        assert_equal_but_for_rounding(together, alone[order])


def gone(question, text):
    raise ConnectionError


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"images": []}, "image: none"),
        ({"images": [Image.new("L", (0, 4))]}, "no pixels"),
        ({"images": [Image.new("L", (4, 4))] * 17}, "at most 16"),
        ({"questions": ["Why?", "\n"]}, "blank"),
        ({"questions": ["Why \ud83d?"]}, "question: .* not valid Unicode"),
        ({"context": "\udc80"}, "context: .* not valid Unicode"),
        ({"kinds": ["open"]}, "1 for 4 questions"),
        ({"questions": ["Why?"], "kinds": ["long"]}, "not a kind"),
        ({"on_text": gone}, "ConnectionError"),
    ],
)
def test_a_bad_query_gets_its_error_and_harms_no_other(model, pictures, fault, message):
    good = StudyInput(pictures[:2])
    first, bad, last = model.answer_all([good, replace(good, **fault), good])
    with pytest.raises(RepsNetError, match=message):
        raise bad
    alone = model.answer(pictures[:2]).model_dump()
    assert_equal_but_for_rounding([first.model_dump(), last.model_dump()], [alone, alone])


@pytest.mark.parametrize(("beams", "check"), [(1, False), (3, False), (3, True)])
def test_streamed_pieces_join_to_each_final_answer(debug_run, pictures, beams, check):
    overrides = [f"decoding.beams={beams}", "decoding.min_tokens=20", f"decoding.check={check}"]
    model = Predictor.load(debug_run, overrides)
    pieces = defaultdict(list)
    queries = [
        replace(query, on_text=lambda at, text, own=own: pieces[own, at].append(text))
        for own, query in enumerate([StudyInput(pictures[:2]), *mixed(pictures)])
    ]
    for own, reply in enumerate(model.answer_all(queries)):
        for at, answer in enumerate(reply.answers):
            assert "".join(pieces[own, at]) == answer.answer
    assert check or len(pieces[0, 3]) > 1  # the report came as it was written


def test_images_are_encoded_once_for_all_questions_and_heatmaps(model, pictures, monkeypatch):
    encoded, original = [], VisionEncoder.forward
    monkeypatch.setattr(
        VisionEncoder, "forward", lambda self, x: encoded.append(len(x)) or original(self, x)
    )
    queries = mixed(pictures)
    model.answer_all(queries)
    assert encoded == [sum(len(query.images) for query in queries)]  # and all in one pass


def test_a_given_searcher_is_asked_once_a_batch_and_its_trouble_is_passed_on(debug_run, pictures):
    class Down:
        calls = 0

        def search_all(self, queries, scopes, count):
            self.calls += 1
            return SearchResult([[] for _ in scopes], degraded=True)

    model = Predictor.load(debug_run, searcher=(searcher := Down()))
    replies = model.answer_all(mixed(pictures))
    assert searcher.calls == 1
    for reply in (*replies, model.similar(pictures[0])):
        assert reply.degraded and "index did not answer" in reply.warnings[-1]


def test_similar_cases_are_the_reports_evidence_under_opaque_ids(model, pictures):
    cases = model.similar(pictures[:1], count=5).cases
    evidence = model.answer(pictures[0], FINDINGS_QUESTION).answers[0].evidence
    assert [case.case for case in cases[:3]] == [case.case for case in evidence]
    assert len(cases) == 5 and all(one.case and "phantom" not in one.case for one in cases)
    assert {one.question for one in model.similar(pictures[0], SIDE_QUESTION).cases} == {
        SIDE_QUESTION
    }
    with pytest.raises(RepsNetError, match="count"):
        model.similar(pictures[0], count=0)
