from collections import Counter, defaultdict

import numpy as np
import pydicom
from scipy.stats import kruskal

from repsnet.data.dicom_phantoms import write_dicom_follow_ups
from repsnet.data.phantom_follow_up import draw_follow_ups
from repsnet.findings.labeller import labeller_for
from repsnet.findings.vocabulary import load_vocabulary

PAIRS = list(draw_follow_ups(192, 0, 32))


def test_todays_report_states_the_true_change_and_the_earlier_one_none():
    labeller = labeller_for(load_vocabulary("chest"))
    for pair in PAIRS:
        changed = labeller.present(pair.finding) if pair.change else ()
        assert labeller.changes(pair.today.report) == dict.fromkeys(changed, pair.change)
        assert not labeller.compares(pair.earlier.report)


def test_todays_lesion_says_nothing_of_its_change():
    kinds, extents = defaultdict(Counter), defaultdict(list)
    for pair in PAIRS:
        lesion = pair.today.lesion
        kinds[lesion.finding, lesion.side][pair.change] += 1
        if lesion.extent is not None:
            extents[pair.change].append(lesion.extent)
    assert kinds.pop(("none", "none")) == {"resolved": 32, None: 32}
    assert [[*one.values()] for one in kinds.values()] == [[4] * 4] * 8
    assert kruskal(*extents.values()).pvalue > 0.05


def test_a_lesion_is_drawn_larger_when_it_is_worse_and_smaller_when_it_is_better():
    def area(phantom):
        left, top, right, bottom = phantom.box
        return (right - left) * (bottom - top)

    for pair in draw_follow_ups(24, 1, 128):
        if pair.change in ("worse", "better"):
            assert (area(pair.today) > area(pair.earlier)) == (pair.change == "worse")


def test_as_dicom_a_pair_is_one_patients_with_the_same_pixels(tmp_path):
    studies = write_dicom_follow_ups(tmp_path, 2, size=32)
    for pair, *own in zip(PAIRS, studies[::2], studies[1::2], strict=False):
        earlier, today = (pydicom.dcmread(study.files[0]) for study in own)
        assert earlier.PatientID == today.PatientID and earlier.StudyDate < today.StudyDate
        assert np.array_equal(today.pixel_array, pair.today.images[0])
    assert len({study.patient_id for study in studies}) == 2 and len(studies) == 4
