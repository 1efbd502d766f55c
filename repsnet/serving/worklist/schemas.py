"""What the worklist's routes take and give."""

from typing import Annotated, Literal, TypedDict

from pydantic import BaseModel, Field

from repsnet.clinical.schemas import Entry, Page, Query, Status, User
from repsnet.exports.formats import SignedFormat
from repsnet.exports.reviewed import ReviewedReport
from repsnet.exports.signed import SignedFinding, SignedSection
from repsnet.serving.review.pictures import ShownEarlier, ShownStudy, ShownWindows
from repsnet.serving.schemas import Body, Form

_Tag = Annotated[str, Field(max_length=64)]


class _Quoted(TypedDict):
    version: int
    revision: int


class PostRequest(Form):
    """The tags are for files that have none."""

    patient_id: _Tag = ""
    patient_name: _Tag = ""
    accession: _Tag = ""

    def tags(self) -> dict[str, str]:
        return {
            "PatientID": self.patient_id,
            "PatientName": self.patient_name,
            "AccessionNumber": self.accession,
        }


class ListRequest(Body):
    """In a body, since a search names a patient and a proxy logs URLs."""

    query: Query = Query()
    after: _Tag | None = None


class Change(Body):
    version: int = Field(ge=0, description="As the study was opened, or the last change gave it.")
    revision: int = Field(ge=0, description="As the study was opened.")
    reader: str | None = Field(None, description="If given, the id of whoever must be signed in.")

    def quoted(self) -> _Quoted:
        return {"version": self.version, "revision": self.revision}


class ReportChange(Change):
    report: ReviewedReport


class PreviewRequest(Body):
    report: ReviewedReport


class AddendumRequest(Change):
    text: str


class SignedExportRequest(Body):
    format: SignedFormat


class EraseRequest(Body):
    patient_id: str = Field(max_length=1024)


class Account(BaseModel):
    user: User
    local: bool  # nobody signs in or out


class Listed(BaseModel):
    page: Page[Entry]
    findings: list[str]  # that it can be sorted by
    status: Status


class StudyId(BaseModel):
    id: int | None


class StoredEarlier(ShownEarlier):
    report: str | None
    report_source: Literal["worklist", "pacs"] | None


class StoredPictures(ShownStudy, ShownWindows):
    earlier: StoredEarlier | None
    earlier_note: str = Field(description="Why it has none, although the patient may have one.")


class Preview(BaseModel):
    sections: list[SignedSection]
    findings: list[SignedFinding]


class Changed(BaseModel):
    version: int
