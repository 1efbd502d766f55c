from collections import Counter, defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st

from repsnet.data.options import IngestOptions
from repsnet.data.rows import IngestLog, QAPair
from repsnet.data.schema import SPLITS, Study, StudyImage
from repsnet.data.splits import assign_splits
from repsnet.data.studies import PendingStudy


def draft(name, *splits, images=None, patient=None):
    study = Study(str(name), tuple(StudyImage(str(i)) for i in images or [name]), patient)
    answers = [
        (QAPair(f"Question {n}?", "yes", "closed", f"{name}/{n}"), split)
        for n, split in enumerate(splits or [None])
    ]
    return PendingStudy(study, answers)


def split(drafts, **options):
    cases = assign_splits(drafts, IngestOptions(**options), IngestLog())
    return {example.id: example.split for case in cases for example in case.examples}


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([None, *"abcdefghijkl"]),
            st.lists(st.integers(0, 60), min_size=1, max_size=2),
            st.sampled_from(SPLITS),
        ),
        min_size=8,
        max_size=30,
    )
)
def test_no_patient_study_or_image_is_on_two_sides_in_any_row_order(rows):
    drafts = [draft(n, s, "train", images=i, patient=p) for n, (p, i, s) in enumerate(rows)]
    placed, sides = split(drafts, resplit=True), defaultdict(set)
    for each in drafts:
        for key in (each.study.owner, *each.study.images):
            sides[key] |= {placed[answered.id] for answered, _ in each.answers}
    assert {len(found) for found in sides.values()} == {1}
    assert split(drafts[::-1], resplit=True) == placed


def test_added_studies_move_nobody_and_the_shares_are_as_asked():
    drafts = [draft(n, patient=str(n % 1500)) for n in range(3000)]
    placed = split(drafts)
    assert split(drafts[:200]).items() <= placed.items()
    counts = Counter(placed.values())
    assert 0.12 < counts["test"] / 3000 < 0.18
    assert 0.07 < counts["validation"] / (3000 - counts["test"]) < 0.13
    assert set(split(drafts, test_fraction=0).values()) == {"train", "validation"}


def test_three_studies_fill_three_splits():
    assert set(split([draft(n) for n in range(3)]).values()) == set(SPLITS)


def test_the_sources_splits_are_kept_even_when_they_leak():
    drafts = [draft(n, SPLITS[n % 3], patient="p") for n in range(30)]
    assert list(split(drafts).values()) == list(SPLITS) * 10


def test_validation_is_cut_by_study_although_one_test_image_leaks():
    drafts = [draft(n, "train", "train") for n in range(100)]
    drafts += [draft(n, "test") for n in range(100, 110)] + [draft("leak", "test", images=[0])]
    placed = split(drafts)
    assert all(placed[f"{n}/0"] == placed[f"{n}/1"] for n in range(100))
    assert Counter(placed.values())["test"] == 11
    assert "validation" in placed.values()


def test_validation_is_cut_by_question_when_the_test_split_is():
    drafts = [draft(n, "train", "train", "test") for n in range(100)]
    for each in drafts:
        each.answers.append((QAPair("question 0", "no", "closed", f"{each.study.id}/3"), "train"))
    placed = split(drafts)
    assert any(placed[f"{n}/0"] != placed[f"{n}/1"] for n in range(100))
    assert all(placed[f"{n}/0"] == placed[f"{n}/3"] for n in range(100))
    assert all(placed[f"{n}/2"] == "test" for n in range(100))


def test_a_patient_whose_zeros_a_spreadsheet_dropped_stays_on_one_side():
    drafts = [draft(f"{n}{z}a", patient=f"{z}{n}") for n in range(1, 60) for z in ("", "00")]
    placed = list(split(drafts).values())
    assert placed[::2] == placed[1::2]
