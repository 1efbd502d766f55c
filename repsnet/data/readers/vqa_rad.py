"""VQA-RAD (Lau et al. 2018): the original single JSON file, or trainset.json and testset.json."""

from collections.abc import Iterator, Mapping
from functools import partial

from repsnet.data.options import IngestOptions
from repsnet.data.readers import common
from repsnet.data.readers.columns import simplified
from repsnet.data.readers.common import CollectionImages, image_id
from repsnet.data.readers.records import Record
from repsnet.data.readers.source import Source
from repsnet.data.rows import IngestLog, QAPair, SourceRow
from repsnet.data.schema import Split

_FILES: Mapping[str, Split | None] = {"trainset.json": "train", "testset.json": "test"}
_CATEGORIES = {
    "ABN": "abnormality",
    "ATTRIB": "attribute",
    "ATRIB": "attribute",
    "POS": "position",
    "PRES": "presence",
    "PRSE": "presence",
}


def is_vqa_rad(source: Source) -> bool:
    return bool(_files(source))


def _files(source: Source) -> Mapping[str, Split | None]:
    def has(name: str, *keys: str) -> bool:
        start = common.opening(source, name)
        return all(f'"{key}"' in start for key in ("image_name", *keys))

    if _FILES.keys() <= set(source.names) and has("testset.json", "image_organ"):
        return _FILES
    for name in common.named(source, r".*\.json")[:5]:
        # Files made from the original keep its keys, but no longer mark their test questions.
        original = "vqarad" in simplified(name) and has(name, "phrase_type")
        if original or has(name, "test_freeform"):
            return {name: None}
    return {}


def read_vqa_rad(source: Source, options: IngestOptions, log: IngestLog) -> Iterator[SourceRow]:
    common.refuse_columns(options, "VQA-RAD")
    files = _files(source) or ({source.names[0]: None} if source.is_file else {})
    if not files:
        raise common.missing(source, '"VQA_RAD Dataset Public.json"', "VQA-RAD")
    images = CollectionImages(common.around(source))
    for name, split in files.items():
        columns = ["image_name", "question", "answer", *([] if split else ["phrase_type"])]
        records = common.records(source, name, columns, options, log)
        yield from common.rows_of(records, partial(_row, split, images), options, log)


def _row(split: Split | None, images: CollectionImages, record: Record) -> SourceRow:
    image, question, answer = (record.required(c) for c in ("image_name", "question", "answer"))
    # Of several types ("POS, PRES") the first is taken, so that categories do not overlap.
    category = (record.text("question_type") or "").partition(",")[0].strip().upper()
    pair = QAPair(
        question,
        answer,
        "closed",  # the source's "open" answers are a few words too, and the papers classify them
        id=record.text("qid"),
        answer_type=(record.text("answer_type") or "").lower() or None,
        category=_CATEGORIES.get(category, category.lower()) or None,
    )
    if split is None:
        split = "test" if record.required("phrase_type").lower().startswith("test") else "train"
    organ = simplified(record.text("image_organ") or "")
    metadata = {"organ": "abdomen" if organ == "abd" else organ} if organ else {}
    row = SourceRow(record.where, image_id(image), (), (pair,), split, metadata=metadata)
    return images.given_to(row, image)
