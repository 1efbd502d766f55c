from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from sqlalchemy import event

from repsnet.clinical.errors import DatabaseUnavailableError
from repsnet.clinical.schemas import Draft, Images
from repsnet.clinical.watching import recent_weeks
from repsnet.clinical.worklist import Worklist
from repsnet.exports.signed import NO_MODEL
from repsnet.serving.worklist.watching import WatchingCollector

from .desk import ANN, FLAGGED, UNCHECKED, arrive, drafted, reviewed, sighting, sign, task

MODEL = drafted().model


def at(worklist, day, hour=0, minute=0):
    worklist.database.now = lambda: datetime(2031, 3, day, hour, minute, tzinfo=UTC)


def scraped(worklist):
    registry = CollectorRegistry()
    registry.register(WatchingCollector(worklist))
    return generate_latest(registry).decode()


@pytest.fixture
def fortnight(worklist):
    """Four studies on Sunday the 9th; two are signed that day, and one on the Monday."""
    at(worklist, 9, 8)
    first, second, third = (arrive(worklist, number) for number in range(3))
    worklist.intake.sighted([sighting(4)], 0)
    odd = Draft(Images(), [b"png"], drafted(), unfamiliar_to=MODEL)
    worklist.intake.finish(worklist.intake.claim(pacs=True), odd)
    at(worklist, 9, 8, 10)
    sign(worklist, first)
    at(worklist, 9, 9)
    sign(worklist, second, reviewed(f"Large pneumothorax. {UNCHECKED}", effusion="no"))
    at(worklist, 10, 8)
    sign(worklist, third, reviewed(f"{FLAGGED} The trachea is deviated."))
    return worklist


def test_the_figures_are_by_model_and_week(fortnight):
    this, last = recent_weeks(fortnight.database, 26)
    assert (last.week, last.model, last.drafted, last.signed) == (date(2031, 3, 3), MODEL, 4, 2)
    assert (last.unfamiliar_share, last.edits_per_report, last.unchanged_share) == (0.25, 1.5, 0.5)
    assert (last.added, last.removed) == ({"Pneumothorax": 1}, {"Pleural Effusion": 1})
    assert last.seconds_to_sign == pytest.approx(600, rel=0.045)
    assert (this.drafted, this.unfamiliar_share, this.edits_per_report) == (0, None, 1)
    assert this.seconds_to_sign == pytest.approx(86400, rel=0.045)
    assert recent_weeks(fortnight.database, 1) == [this]


def test_every_replica_exports_the_same(fortnight, database):
    with closing(Worklist(database)) as other:
        at(other, 10, 8)
        text = scraped(other)
    assert text == scraped(fortnight)
    week = f'model="{MODEL}",week="2031-03-03",weeks_ago="1"'
    assert f"repsnet_worklist_unfamiliar_ratio{{{week}}} 0.25" in text
    assert f'repsnet_worklist_findings_added{{finding="Pneumothorax",{week}}} 1.0' in text
    assert "repsnet_worklist_unsent 6.0" in text


def test_a_second_draft_or_a_repeated_signing_counts_once(worklist):
    study = arrive(worklist)
    arrive(worklist, instances=2)
    for _ in range(2):
        worklist.sign(study, ANN, reviewed(), task(), version=0, revision=2)
    (week,) = recent_weeks(worklist.database, 2)
    assert (week.drafted, week.signed) == (1, 1)


def test_readers_who_sign_at_once_are_all_counted(worklist):
    at(worklist, 9)
    studies = [arrive(worklist, number) for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda study: sign(worklist, study), studies))
    assert recent_weeks(worklist.database, 1)[0].signed == 8


def test_a_report_without_a_draft_has_a_time_and_no_edits(worklist):
    own = reviewed("Large pneumothorax.").model_copy(update={"model": NO_MODEL})
    sign(worklist, arrive(worklist, effusion=None), own)
    (week,) = recent_weeks(worklist.database, 2)
    assert (week.model, week.signed, week.edits_per_report, week.added) == (None, 1, None, {})
    assert week.seconds_to_sign


def test_a_name_that_the_model_lacks_is_not_kept(worklist):
    report = reviewed(pneumothorax="yes")
    report.sections[1].answer.finding.name = "Mrs Roe's lung"
    sign(worklist, arrive(worklist), report)
    assert recent_weeks(worklist.database, 2)[0].added == {"other": 1}


def test_the_figures_are_read_without_the_studies_and_outlive_them(fortnight):
    before, statements = recent_weeks(fortnight.database, 26), []
    assert fortnight.remove_patient("P1", ANN).reports == 1
    event.listen(
        fortnight.database.engine, "before_execute", lambda _, it, *rest: statements.append(it)
    )
    assert recent_weeks(fortnight.database, 26) == before
    (query,) = (it for it in statements if not isinstance(it, str))
    assert [table.name for table in query.get_final_froms()] == ["tallies"]


def test_a_database_that_is_down_is_a_metric(worklist, monkeypatch):
    def down():
        raise DatabaseUnavailableError

    assert "repsnet_worklist_database_up 1.0" in scraped(worklist)
    monkeypatch.setattr(worklist.database, "reading", down)
    assert scraped(worklist).splitlines()[2:] == ["repsnet_worklist_database_up 0.0"]
