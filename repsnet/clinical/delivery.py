"""Sends a signed report: its SR to the PACS, and its ORU to the RIS over MLLP."""

import asyncio
from contextlib import closing
from urllib.parse import urlsplit

import hl7
from hl7.mllp import InvalidBlockError, open_hl7_connection

from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.exports.oru import as_oru
from repsnet.exports.signed import SignedReport
from repsnet.pacs import Pacs

PATIENCE = 30.0  # seconds for a RIS to acknowledge

_ACCEPTED = ("AA", "CA")
_REFUSED = ("AE", "AR", "CE", "CR")


def ris_address(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text.removeprefix('mllp://')}")
        if parts.hostname and parts.port and not (parts.path or parts.username or parts.query):
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise RepsNetError("--ris is not HOST:PORT. Give its MLLP listener, such as ris.example:2575.")


def send_sr(pacs: Pacs, report: SignedReport) -> None:
    from repsnet.exports.sr import as_verified_sr  # highdicom is slow to import

    pacs.store(as_verified_sr(report))


async def send_oru(ris: str, report: SignedReport) -> None:
    """Returns only once the RIS has accepted this very message. Its words are never repeated."""
    name, message = f"the RIS at {ris}", as_oru(report)
    try:
        async with asyncio.timeout(PATIENCE):
            reader, writer = await open_hl7_connection(*ris_address(ris), limit=2**20)
            with closing(writer):
                writer.writeblock(message)
                await writer.drain()
                answer = await reader.readblock()
    except (OSError, EOFError):
        raise StorageUnavailableError(
            f"{name} does not answer. Check that it is running; the report is sent again."
        ) from None
    except (InvalidBlockError, ValueError):
        answer = b""
    code, control_id = _acknowledgement(answer)
    if code in _REFUSED:
        raise RepsNetError(f"{name} refused the message ({code}). Its log has the reason.")
    if code not in _ACCEPTED or control_id != report.signatures[-1].control_id:
        raise RepsNetError(
            f"{name} answered, but did not acknowledge this message. Check that the port is its "
            "MLLP listener's."
        )


def _acknowledgement(answer: bytes) -> tuple[str, str]:
    """MSA-1 and MSA-2; blank if it has none."""
    text = answer.decode(errors="replace").replace("\r\n", "\r").replace("\n", "\r")
    try:
        segment = hl7.parse(text).segment("MSA")
        return str(segment[1]).strip(), str(segment[2]).strip()
    except (hl7.ParseException, LookupError, AssertionError, ValueError):
        return "", ""
