import pytest

from repsnet.text.identifiers import identifiers_in, kinds_in

FLAGGED = {
    "name": [
        "Discussed with Dr. Roe at noon.",
        "CALLED TO DR. ROE.",
        "called to dr. roe.",
        "Patient: Jane Roe",
        "PATIENT: ROE, JANE",
        "patient: jane roe",
        "Name:\nROE, JANE",
        "Electronically signed by J. O'Roe",
        "Jane Roe, M.D.",
        "ROE^JANE",
        "Aufnahme von Frau Öztürk.",
        "HERR VON TRAPP",
        "Patientin Erika Mustermann",
        "Name, Vorname: Mustermann, Erika",
        "Vu avec Mme Dupont.",
        "El Sr. García.",
        "姓名\uff1a王小明",
        "王女士甲状腺正常",
    ],
    "date": [
        "Compared with 3/14/2021.",
        "Seen 2021-03-14.",
        "Am 14.03.21 operiert.",
        "Am 3. Mai 2021 operiert.",
        "El 3 de mayo de 2021.",
        "Since March 14, 2021.",
        "On the 14th of March.",
        "CT of May 2021",
        "seen on 3 may 2021",
        "03MAR2021",
        "于2021年5月3日检查",
        "于2021-05-03检查",
    ],
    "record number": [
        "MRN: 48151",
        "Accession no. A-4815",
        "See 4815162342.",
        "Clear.4815162",
        "Study RX21-48151.",
        "Fall-Nr. 4815",
        "住院号\uff1a4815",
        "Call 555-010-0199.",
        "Call (555) 010-0199.",
        "Call +44 20 7946 0000.",
    ],
    "mail address": ["Write to j.roe@example.org."],
}
ORDINARY = [
    "MR Angiography of the neck. MS Plaques are seen. Single voxel MRS demonstrates a peak.",
    "Discussed with Dr. XXXX and Dr. ___ on ___.",
    "A 1.2 x 3.4 x 10.5 cm mass at T10-11-12 and L4/5; ribs 4/5/6.",
    "Nodule 2 may be calcified, and 3 marks are seen.",
    "The patient is rotated. Kerley B lines and a Swan-Ganz catheter.",
    "The patient appears rotated. Discussed with the referring team.",
    "ADC 0.00123456, platelets 150,000.",
    "Herz, Lunge und Mediastinum unauffällig.",
    "患者甲状腺术后3个月。",
]


@pytest.mark.parametrize("kind", FLAGGED)
def test_likely_identifiers_are_flagged(kind):
    assert [text for text in FLAGGED[kind] if kinds_in(text) != [kind]] == []


@pytest.mark.parametrize("case", [str, str.upper, str.lower])
def test_ordinary_radiology_is_not_flagged_in_any_case(case):
    assert [text for text in map(case, ORDINARY) if kinds_in(text)] == []


def test_an_identifier_is_found_whole():
    text = "Seen by Dr. J. Roe on 3 May 2021, no. 4471123."
    found = [text[start:end] for _, start, end in identifiers_in(text)]
    assert found == ["Dr. J. Roe", "3 May 2021", "no. 4471123"]
