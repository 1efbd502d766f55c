import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repsnet.data.conditions import Condition
from repsnet.data.rows import BadRowError
from repsnet.errors import RepsNetError

HEADER = "image,patient_id,answer,Site,date"


def sides(dataset):
    return {case.study.id: case.examples[0].split for case in dataset.cases()}


@pytest.mark.parametrize(
    ("condition", "yes", "no"),
    [
        ("site=north, east", "East", "west"),
        ("site!=north", "west", "NORTH"),
        ("ward=3", "3.0", "30"),
        ("age>=18", "1.8e1", "9"),
        ("age<1", "011M", "002Y"),
        ("date<2024-02-01", "20240131", "2024-02-01T08:00:00"),
        ("slice<=2.0", "1.250", "2.5"),
        ("age>=18", "63,25", "17,9"),
        ("age>17,5", "17.6", "17,4"),
        ("age=63.5", "63,5", "635"),
        ("dose>1", "1,200", "0,200"),
        ("dose>1000", "1.234,5", "999,9"),
        ("dose>1000", "1 234.5", "-1,234.5"),
        ("dose>20.0", "1,200", "1.200"),  # the two remedies for an ambiguous mark
        ("dose>20,0", "1.200", "1,200"),
    ],
)
def test_a_condition_compares_text_numbers_ages_and_dates(condition, yes, no):
    assert Condition.parse(condition).holds(yes)
    assert not Condition.parse(condition).holds(no)


@pytest.mark.parametrize(
    ("condition", "cell", "message"),
    [
        ("date<2024-02-01", "01/02/2024", "--dates"),
        ("date<2024-02-01", "45300", "not a date"),
        ("date>2024", "20230101", "2024-01-01"),
        ("dose>20", "1.200", "could mark thousands"),
        ("dose>20", "1,200", "could mark thousands"),
        ("dose>20", "1,2,3", "not a number"),
    ],
)
def test_an_ambiguous_cell_is_not_guessed(condition, cell, message):
    with pytest.raises(BadRowError, match=message):
        Condition.parse(condition).holds(cell)


days = st.dates(datetime.date(1950, 1, 1), datetime.date(2050, 1, 1))
STYLES = {
    None: ["%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y%m%d", "%d %b %Y", "%B %d, %Y"],
    "day-first": ["%d/%m/%Y", "%d.%m.%Y"],
    "month-first": ["%m/%d/%Y %H:%M"],
}


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(days, days)
def test_a_date_compares_the_same_in_every_style(day, bound):
    for order, styles in STYLES.items():
        for cell in map(day.strftime, styles):
            assert Condition.parse(f"date<{bound}").holds(cell, order) == (day < bound)
            assert Condition.parse(f"date={day}").holds(cell, order)


def test_a_filter_keeps_its_rows_and_stores_none_of_its_columns(table, ingested, shades):
    rows = (
        ["1.png", "a", "yes", "north", "2024-03-01"],
        ["2.png", "b", "yes", "north", "2023-03-01"],
        ["gone.png", "c", "yes", "south", "whenever"],
        ["4.png", "d", "yes", "north", ""],
    )
    dataset = ingested(table(HEADER, *rows), where=["date>=2024-01-01", "site=north"])
    assert shades(dataset) == [[1]]
    assert dataset.metadata_columns == []
    assert dataset.summary.sources[0].left_out == {
        'outside the cohort by its "date"': 1,
        'outside the cohort by its "site"': 1,
        'outside the cohort: "date" is blank': 1,
    }


def test_a_filter_on_the_view_chooses_among_a_studys_images(table, ingested, shades):
    path = table("image,view,answer", ["1.png|2.png", "LL|PA", "a"], ["3.png", "LL", "b"])
    assert shades(ingested(path, where=["view=pa,ap"])) == [[2]]


def test_a_split_by_date_keeps_a_returning_patient_out_of_test(table, ingested):
    rows = [[f"{n}.png", n, "yes", "north", f"{2022 + n % 3}-06-01"] for n in range(9)]
    path = table(HEADER, *rows, ["9.png", 0, "no", "north", "2024-06-01"])
    dataset = ingested(path, test_where=["date>=2024-01-01"], validation_where=["date>=2023-01-01"])
    assert sides(dataset) == {f"{n}.png": ("train", "validation", "test")[n % 3] for n in range(9)}
    assert [row.cause for row in dataset.summary.left_out] == [
        "its patient or an image of it is in train"
    ]


def test_a_split_by_site_replaces_the_sources_and_cuts_validation_from_the_rest(table, ingested):
    rows = [[f"{n}.png", "yes", "test", "north" if n < 5 else "south"] for n in range(40)]
    placed = list(
        sides(ingested(table("image,answer,split,site", *rows), test_where=["site=north"])).values()
    )
    assert placed[:5] == ["test"] * 5
    assert set(placed[5:]) == {"train", "validation"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": ["sites=north"]}, 'Did you mean "Site"'),
        ({"where": ["site"]}, "not a condition"),
        ({"where": ["date>last week"]}, "a date such as"),
        ({"where": ["date>1,200"]}, "a number such as 1200 or 1.2"),
        ({"where": ["site=nroth"]}, "no rows to ingest. 1 left out: outside the cohort"),
        ({"test_where": ["date>2024-01-01"]}, "the split depends on it"),
        ({"test_where": ["view=pa"]}, "cannot depend on the view"),
    ],
)
def test_a_mistaken_cohort_is_refused(table, ingested, options, message):
    with pytest.raises(RepsNetError, match=message):
        ingested(table(HEADER, ["1.png", "a", "yes", "north", ""]), **options)
