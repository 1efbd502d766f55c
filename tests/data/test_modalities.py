import pytest

from repsnet.data.modalities import known_modalities


@pytest.mark.parametrize(
    ("column", "options", "codes"),
    [
        ("Modality", {}, ["CT", "MR"]),
        ("Modality", {"fields": ["Modality"]}, ["CT", "MR"]),
        ("metadata.modality", {}, ["CT", "MR"]),
        ("device", {"columns": {"modality": "device"}}, ["CT", "MR"]),
        ("next scan", {"fields": ["next scan"]}, []),
    ],
)
def test_a_column_or_a_field_tells_the_modalities(table, ingested, column, options, codes):
    rows = [[f"{n}.png", "Normal.", ("CT", "MRI", "MR", "")[n % 4]] for n in range(12)]
    dataset = ingested(table(f"image,caption,{column}", *rows), **options)
    assert known_modalities(dataset.cases()) == codes


def test_a_few_studies_do_not_speak_for_all(table, ingested):
    rows = [[f"{n}.png", "Normal.", "CT" * (n < 3)] for n in range(12)]
    assert known_modalities(ingested(table("image,caption,modality", *rows)).cases()) == []
