from repsnet.data.audit import summarise
from repsnet.data.schema import SPLITS, Case, Example, Study, StudyImage
from repsnet.data.summary import DatasetOrigin


def case(image, split, answer="yes", *, question="Effusion?", patient=None, kind="closed", also=()):
    study = Study(str(image), (StudyImage(str(image)),), patient)
    return Case(study, (Example("id", study.id, split, question, answer, kind, also),))


def audit(*cases):
    return summarise(cases, DatasetOrigin())


SOUND = [case(n, SPLITS[n % 3], ["yes", "no"][n % 2], patient=str(n)) for n in range(120)]


def test_a_sound_dataset_has_no_warnings():
    assert audit(*SOUND).warnings == []


def test_shared_images_patients_and_pairs_are_counted_without_naming_them():
    summary = audit(
        *SOUND,
        case("a", "train", patient="Jane Roe"),
        case("b", "test", patient="Jane Roe"),
        case(0, "test", question="effusion"),
        case(3, "test", question="Nodule?"),
    )
    (overlap,), (warning,) = summary.overlaps, summary.warnings
    assert (overlap.earlier, overlap.split) == ("train", "test")
    assert (overlap.images, overlap.patients, overlap.image_questions) == (2, 1, 1)
    assert "2 of its 43 images" in warning
    assert "--resplit" in warning
    assert "Jane" not in summary.model_dump_json()


def test_an_answer_is_unseen_only_if_no_accepted_form_is_in_train():
    extra = (
        case("a", "test", "Yes."),
        case("b", "test", "y", also=("yes",)),
        case("c", "test", "zo"),
    )
    summary = audit(*SOUND, *extra)
    assert summary.unseen_answers == {"validation": 0, "test": 1}
    assert "1 of 43 in test" in summary.warnings[0]


def test_one_dominant_answer_is_reported():
    rare = [case(f"r{n}", "train", "no" if n else "yes", question="Hernia?") for n in range(20)]
    (warning,) = audit(*SOUND, *rare).warnings
    assert "1 of 2 frequent questions" in warning
    assert "95%" in warning


def test_test_reports_that_repeat_training_ones_are_reported():
    reports = [case(split, split, "Clear lungs.", kind="open") for split in ("train", "test")]
    (warning,) = audit(*SOUND, *reports).warnings
    assert warning.startswith("1 of 1 open test answers")


def test_empty_and_tiny_splits_are_reported():
    empty, tiny = audit(case(1, "train"), case(2, "test")).warnings
    assert "validation split is empty" in empty
    assert "test split has only 1 example" in tiny


def test_the_audit_counts_the_studies_and_quotes_nothing(table, ingested):
    rows = [["1.png", "a", "Told Dr. Roe.", ""], ["2.png", "b", "Clear.", "Fell on 3/14/2021"]]
    summary = ingested(table("image,study_id,report,context", *rows)).summary
    assert [(f.kind, f.studies) for f in summary.identifiers] == [("name", ["a"]), ("date", ["b"])]
    assert any("a name in 1 study, a date in 1 study" in text for text in summary.warnings)
    assert "Roe" not in summary.model_dump_json()
