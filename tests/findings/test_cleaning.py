import copy
import csv
import random
from string import ascii_lowercase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repsnet.data.phantoms import write_phantoms
from repsnet.findings.cleaning import Cleaner, common_words
from repsnet.findings.labeller import labeller_for
from repsnet.findings.vocabulary import load_vocabulary
from repsnet.text.sentences import split_sentences

ENGLISH = [
    ["Heart size is normal.", "The heart is enlarged.", "There is mild cardiomegaly."],
    ["The lungs are clear.", "There is a 5 mm nodule in the left lung.", "Signs of COPD."],
    ["No pneumothorax.", "There is a small right pleural effusion.", "The bones are intact."],
]
GERMAN = [
    ["Das Herz ist normal groß.", "Herz deutlich verbreitert.", "Schlankes Mediastinum."],
    ["Kein Pneumothorax.", "Kleiner Erguss rechts.", "Infiltrat im linken Unterlappen."],
    ["Knochen und Weichteile unauffällig.", "Im CT keine Stauung."],
]
CHINESE = [
    ["甲状腺大小正常。", "甲状腺体积增大\uff0c回声不均。"],
    ["左叶可见一个结节\uff0c边界清楚。", "未见结节。", "右叶可见囊肿。"],
]


def reports(parts, count=80):
    choose, space = random.Random(0).choice, "" if parts is CHINESE else " "
    return [space.join(map(choose, parts)) for _ in range(count)]


def cleaner_of(texts, labeller=None):
    return Cleaner(labeller, common_words((str(at), text) for at, text in enumerate(texts)))


@pytest.fixture(scope="module")
def chest():
    return labeller_for(load_vocabulary("chest"))


@pytest.fixture(scope="module")
def cleaner(chest):
    return cleaner_of(reports(ENGLISH), chest)


NAME = ["hildegard", "brennecke"]
PLANTS = [
    (ENGLISH, "Patient: Hildegard Brennecke, 03/05/2021, MRN 4471123. {}"),
    (ENGLISH, "{} Seen for Hildegard Brennecke on 3 May 2021, no. 4471123"),
    (ENGLISH, "Hildegard Brennecke. {}"),
    (ENGLISH, "{} Brennecke, H."),
    (ENGLISH, "{} BRENNECKE, HILDEGARD."),
    (ENGLISH, "Hildegard Brennecke {}"),
    (ENGLISH, "Hildegard Brennecke 3 May 2021 4471123 {}"),
    (ENGLISH, "{} The chest of Hildegard Brennecke shows no pneumothorax."),
    (ENGLISH, "{} The lungs are clear (Brennecke, Hildegard; 4471)."),
    (ENGLISH, "Brennecke has no pneumothorax. {} 2021-05-03."),
    (ENGLISH, "{} hildegard brennecke. 3 may 2021."),
    (GERMAN, "Frau Hildegard Brennecke, geb. 3. Mai 2021, Nr. 4471123. {}"),
    (GERMAN, "Hildegard Brennecke. {} 03.05.2021."),
    (GERMAN, "{} Bei Hildegard Brennecke keine Stauung."),
]


@pytest.mark.parametrize("every", [80, 4], ids=["once", "a quarter"])
@pytest.mark.parametrize(("parts", "plant"), PLANTS, ids=[plant for _, plant in PLANTS])
def test_planted_identifiers_go_and_other_reports_stay_whole(chest, parts, plant, every):
    plain = reports(parts)
    texts = [text if at % every else plant.format(text) for at, text in enumerate(plain)]
    common = common_words((str(at), text) for at, text in enumerate(texts))
    secrets = [*NAME, "2021", "4471"]
    assert [one for one in secrets if one in " ".join(common).lower()] == []
    for labeller in {None, chest if parts is ENGLISH else None}:
        cleaner = Cleaner(labeller, common)
        cleaned = [cleaner.clean(text) for text in texts]
        assert [one for one in secrets if one in " ".join(cleaned).lower()] == []
        assert cleaned[1::4] == plain[1::4]
        assert not cleaner.is_clean("Hildegard Brennecke has no pneumothorax.")


@pytest.mark.parametrize("every", [80, 4], ids=["once", "a quarter"])
@pytest.mark.parametrize(
    ("parts", "case", "plant"),
    [
        (ENGLISH, str.upper, "Hildegard Brennecke. {} 3 May 2021."),
        (ENGLISH, str.lower, "Hildegard Brennecke. {} No. 4471123."),
        (ENGLISH, str.lower, "{} Seen for Hildegard Brennecke on 3 May 2021."),
        (CHINESE, str, "姓名\uff1a欧阳娜。{}"),
        (CHINESE, str, "欧阳娜。{}"),
        (CHINESE, str, "欧阳娜{}2021年5月3日。"),
    ],
)
def test_names_go_where_case_cannot_point_them_out(parts, case, plant, every):
    plain = list(map(case, reports(parts)))
    texts = [text if at % every else case(plant).format(text) for at, text in enumerate(plain)]
    cleaned = list(map(cleaner_of(texts).clean, texts))
    assert [one for one in [*NAME, "2021", "欧", "娜"] if one in "".join(cleaned).lower()] == []
    assert cleaned[1::4] == plain[1::4]


def test_in_varied_text_a_frequent_word_that_only_opens_sentences_is_a_name():
    varied = [f"We see {a}{b}." for a in ascii_lowercase for b in ascii_lowercase[:12]] * 3
    texts = [f"{text} Brennecke coughs." if at % 4 else text for at, text in enumerate(varied)]
    assert cleaner_of(texts).clean(texts[1]) == varied[1]


def test_a_name_made_of_ordinary_words_goes():
    texts = ["There is a mark in the white matter."] * 5 + ["The matter in Mark White."]
    assert cleaner_of(texts).clean(texts[-1]) == ""


def test_one_patients_many_reports_make_no_word_common():
    pairs = [("a", "Kleiner Erguss.")] * 9 + [("b", "Kleiner Erguss.")]
    assert "erguss" not in common_words(iter(pairs))
    assert "erguss" in common_words([*pairs, ("c", "Kleiner Erguss.")])


def test_an_eponym_stays():
    texts = reports(ENGLISH) + ["There is a Hartmann pouch."] * 4
    assert cleaner_of(texts).is_clean(texts[-1])


def test_a_short_answer_in_lower_case_may_be_rare(cleaner):
    assert cleaner.clean("splenic infarct") == "splenic infarct"


def test_forty_phantoms_reports_stay_whole(chest, tmp_path):
    with write_phantoms(tmp_path, 40, size=32).open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["kind"] == "open"]
    cleaner = cleaner_of([row["answer"] for row in rows if row["split"] == "train"], chest)
    texts = [row["answer"] for row in rows]
    assert any("3.0 cm" in text for text in texts)
    assert list(map(cleaner.clean, texts)) == texts


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("Stable mild cardiomegaly.", "Mild cardiomegaly."),
        ("There is an 18 mm nodule in the left lung.", "There is a nodule in the left lung."),
        ("There is a 17 mm opacity at the base.", "There is an opacity at the base."),
        ("There is a nodule at the base measuring 1.7 x 2.3 cm.", "There is a nodule at the base."),
        ("The heart is enlarged (as Roe saw).", "The heart is enlarged."),
        ("The lungs are clear; recommend a CT.", "The lungs are clear."),
        ("The heart is enlarged, which is XXXX.", "The heart is enlarged."),
        ("XXXX opacities in the left base.", "Opacities in the left base."),
        ("Mild XXXX scarring at the base.", "Mild scarring at the base."),
        ("Jane Roe 3 May 2021 The lungs are clear.", "The lungs are clear."),
        ("The XXXX are intact. No pneumothorax.", "No pneumothorax."),
        ("XXXX are intact.", ""),
        ("The heart, lungs, and XXXX are normal.", ""),
        ("No XXXX, effusion or pneumothorax.", ""),
        ("The tip is 17 cm above the carina.", ""),
        ("Seen on [**2101-3-4**]. Told ___. No pneumothorax.", "No pneumothorax."),
        (
            "No pneumothorax.. The lungs are clear . NO PNEUMOTHORAX",
            "No pneumothorax. The lungs are clear.",
        ),
        (
            "No pneumothorax.\n\nThe lungs  are clear. ",
            "No pneumothorax.\n\nThe lungs  are clear. ",
        ),
    ],
)
def test_a_sentence_is_rewritten_whole_or_left_out(cleaner, text, cleaned):
    assert cleaner.clean(text) == cleaned


@pytest.mark.parametrize(
    "text",
    [
        "Jane Roe has a small left pleural effusion.",
        "In XXXX there may be a right pneumothorax near the XXXX line.",
    ],
)
def test_a_dropped_sentence_leaves_its_findings_with_their_side_and_hedge(chest, cleaner, text):
    cleaned = cleaner.clean(text)
    assert cleaner.is_clean(cleaned)
    assert chest.label(cleaned) == chest.label(text) != {}
    assert chest.attributes(cleaned) == chest.attributes(text)


def test_the_vocabularys_statements_need_no_common_words(chest):
    cleaner = Cleaner(chest, [])
    statements = [chest.statement(name, hedged=True) for name in chest.vocabulary.names]
    assert [one for one in statements if not cleaner.is_clean(one)] == []


def test_without_a_labeller_only_the_neutral_rules_apply():
    cleaner = cleaner_of(["Stable effusion. Recommend CT."] * 3)
    assert cleaner.clean("Stable effusion. Recommend CT. XXXX.") == "Stable effusion. Recommend CT."


def test_a_chinese_sentence_loses_only_its_clause_with_a_placeholder():
    cleaned = cleaner_of(reports(CHINESE)).clean("左叶可见一个结节\uff0c大小_2DS_\uff0c边界清楚。")
    assert cleaned == "左叶可见一个结节\uff0c边界清楚。"


def test_a_chinese_clause_takes_those_that_describe_it_along():
    text = "甲状腺大小正常\uff0c峡部深层发现可疑钙化灶\uff0c边界清楚\uff1b右叶可见囊肿。"
    assert cleaner_of(reports(CHINESE)).clean(text) == "甲状腺大小正常\uff1b右叶可见囊肿。"


def test_a_rare_first_word_passes_on_a_common_stem(cleaner):
    assert cleaner.is_clean("Enlargement of the heart at T7.")
    assert not cleaner.is_clean("Engelbert has a normal heart.")


def test_a_copy_for_a_worker_judges_alike(cleaner):
    assert copy.deepcopy(cleaner).clean("Roe. Heart size is normal.") == "Heart size is normal."


PIECES = [
    *(sentence for part in ENGLISH for sentence in part),
    *("XXXX", "Stable", "Dr.", "Roe", "3", "May", "2021", ".", ",", ";", "(", ")", "17 mm", "a"),
    *("nodule", "possible", "effusion", "No", "recommend CT", "\n", "结节", "。"),
]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map(" ".join))
def test_cleaned_text_is_clean_and_cleaning_it_again_changes_nothing(cleaner, text):
    cleaned = cleaner.clean(text)
    assert all(map(cleaner.is_clean, split_sentences(cleaned)))
    assert cleaner.clean(cleaned) == cleaned
