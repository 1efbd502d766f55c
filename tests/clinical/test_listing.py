import pytest

from repsnet.clinical.errors import NotFoundError
from repsnet.clinical.schemas import Query
from repsnet.errors import RepsNetError

from .desk import ANN, arrive, sighting, sign

EFFUSION = "Pleural Effusion"


def listed(worklist, limit=2, **query):
    """The ids of all pages."""
    ids, after = [], None
    while True:
        page = worklist.page(Query(**query), after, limit)
        ids += [entry.id for entry in page.items]
        if not (after := page.next):
            return ids


def test_every_order_pages_through_every_study_once(worklist):
    for number, effusion in enumerate([0.2, None, 0.9, 0.2, 0.0, None, 0.2, 0.5, 0.7], 1):
        arrive(worklist, number, effusion=effusion)
    worklist.intake.sighted([sighting(10)], 60)
    sign(worklist, 8), sign(worklist, 9)
    for limit in (1, 2, 5, 50):
        assert listed(worklist, limit) == [1, 2, 3, 4, 5, 6, 7, 10]
        assert listed(worklist, limit, finding=EFFUSION) == [3, 1, 4, 7, 5, 2, 6, 10]
        everything = listed(worklist, limit, finding=EFFUSION, show="all")
        assert everything == [3, 9, 8, 1, 4, 7, 5, 10, 6, 2]
    assert listed(worklist, show="closed") == listed(worklist, show="signed") == [9, 8]
    assert listed(worklist, show="undrafted", finding=EFFUSION) == [2, 6]
    assert worklist.findings() == [EFFUSION, "Pneumothorax"]
    first = worklist.page(Query(finding=EFFUSION)).items[0]
    assert (first.probability, [flag.name for flag in first.flags]) == (0.9, [EFFUSION])
    following = [worklist.following(study, Query(finding=EFFUSION)) for study in (8, 5, 2, 6)]
    assert following == [1, 2, 6, 3]  # from a signed one's place; past one that is arriving


def test_a_search_ignores_case_and_accents_and_takes_no_wildcards(worklist):
    arrive(worklist, 1, PatientName="Müller^Zoë", StudyDescription="Chest 100%")
    arrive(worklist, 2, PatientName="O'Neil^\0<b>", modality="CT")
    found = {"zoe MULLER": [1], "müller, z": [1], "%": [1], "_": [], "o'neil": [2], "a2": [2]}
    assert {search: listed(worklist, search=search) for search in found} == found
    assert listed(worklist, search="\0") == listed(worklist, modality="ct") == [2]
    assert listed(worklist, modality="C") == []


def test_a_bad_place_or_id_is_refused(worklist):
    for after in ("x", "nan:1", "-1", "9" * 30):
        with pytest.raises(RepsNetError, match="after: not a place"):
            worklist.page(after=after)
    with pytest.raises(NotFoundError):
        worklist.open(10**30, ANN)
