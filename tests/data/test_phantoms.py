import numpy as np
import pytest

from repsnet.data.dataset import Dataset
from repsnet.data.phantom_renderer import Lesion, draw_chest
from repsnet.data.phantoms import read_report, write_phantoms
from repsnet.data.schema import SPLITS
from repsnet.errors import RepsNetError


def drawn(*lesion):
    generators = np.random.default_rng(1), np.random.default_rng(2)
    image, box = draw_chest(Lesion(*lesion), 112, *generators)
    return np.asarray(image).astype(int), box


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("finding", ["nodule", "consolidation", "effusion", "pneumothorax"])
def test_a_lesion_shows_in_its_box_on_the_patients_side_and_large_is_larger(finding, side):
    healthy, _ = drawn("none", "none", "none")
    areas = []
    for size in ("small", "large"):
        image, (left, top, right, bottom) = drawn(finding, side, size)
        changed = np.abs(image - healthy) > 40
        assert (np.nonzero(changed)[1].mean() > 56) == (side == "left")
        assert changed[top:bottom, left:right].sum() > 0.9 * changed.sum()
        areas.append(changed.sum())
    assert areas[0] > 25
    assert areas[1] > 1.8 * areas[0]


def test_answers_reports_and_metadata_agree(phantom_dataset):
    dataset = Dataset(phantom_dataset)
    assert dataset.synthetic
    assert not dataset.summary.overlaps
    assert {len(case.study.images) for case in dataset.cases()} == {1, 2}
    for split in SPLITS:
        assert len({case.study.metadata["finding"] for case in dataset.cases(split)}) == 5
    for case in dataset.cases():
        truth, (finding, side, size, report) = case.study.metadata, case.examples
        assert [e.answer for e in (finding, side, size)] == [
            truth[name] for name in ("finding", "side", "size")
        ]
        assert [e.kind for e in case.examples] == ["closed"] * 3 + ["open"]
        assert read_report(report.answer) == (finding.answer, side.answer)
        assert ("box" in truth) == (finding.answer != "none")


def test_the_seed_alone_decides_the_phantoms(tmp_path, ingested):
    def make(name, seed):
        return ingested(write_phantoms(tmp_path / name, 3, seed, size=32, reports=False))

    first, again, other = make("a", 0), make("b", 0), make("c", 1)
    assert first.fingerprint == again.fingerprint
    assert next(first.cases()).study.images != next(other.cases()).study.images
    assert first.summary.kinds == {"closed": 9}
    with pytest.raises(RepsNetError, match="at least 1 study"):
        write_phantoms(tmp_path, 0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A 1.5 cm nodule in the LEFT lung. No right effusion.", ("nodule", "left")),
        ("The lungs are clear. No effusion or pneumothorax.", ("none", "none")),
        ("A left nodule. A right effusion.", ("effusion+nodule", "left+right")),
        ("", ("unstated", "none")),
    ],
)
def test_reading_a_report_ignores_negatives_and_gives_no_credit_for_hedging(text, expected):
    assert read_report(text) == expected
