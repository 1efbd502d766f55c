"""How much one request may ask for, and how much an ingress holds."""

from pydantic import BaseModel

from repsnet.clinical.schemas import MAX_POSTED_BYTES
from repsnet.imaging.limits import MAX_DECODED_PIXELS, MAX_FILES, MAX_PIXELS, MOST_IMAGES

MAX_UPLOAD_BYTES = 2**31  # of a multipart request, whose files stay in its spool
MAX_BODY_BYTES = 128 * 2**20  # of any other
MAX_IMAGES = MOST_IMAGES
MAX_PIXELS_A_REQUEST = MAX_DECODED_PIXELS  # of a study's still images
MAX_SERIES_PIXELS = 8 * 10**9  # of its slices; a video has limits of its own
MAX_QUESTIONS = 64
MAX_QUESTION_LENGTH = 2_000
MAX_GIVEN = 64  # answers, each as long as a question may be
MAX_CONTEXT_LENGTH = 10_000
MAX_EARLIER_REPORT_LENGTH = 50_000
MAX_TEMPLATE_BYTES = 2**18
MAX_SIMILAR = 50
MAX_REPORT_BYTES = 2**23  # JSON takes far more memory parsed than sent
MAX_REWRITE_LENGTH = 50_000  # characters of a report's questions and answers together
TEXT_QUEUE = 16  # requests to rewrite or check, which never wait for the model
QUEUE = 32  # requests that one ingress replica holds, unless it is told otherwise
UPLOADS = 256  # requests that are still arriving, which hold no place in a queue
UPLOAD_PAUSE = 20.0  # seconds; under the 30 that Kubernetes gives a server to stop
SLOWEST_UPLOAD = 2**14  # bytes a second, on average
IN_MEMORY_BYTES = 2**23  # of a spool; a larger one is a file
HELD_BYTES = 2**29  # in memory, of all requests together, arriving or queued
SPOOLED_BYTES = 2**33  # of those, on disk
FETCHED_BYTES = 2**32  # of one study of the worklist
FETCHES = 16  # for readers, at a time
DECODING_BYTES = 1600 * 10**6  # for one study, and for all but the light ones together
READING_BYTES = 2 * MAX_BODY_BYTES  # of a file, which do not count against that
MEMORY_BOUND = 2900 * 10**6  # above idle: those two, a light file, and copies on their way


class Limits(BaseModel):
    bytes: int = MAX_UPLOAD_BYTES
    json_bytes: int = MAX_BODY_BYTES
    posted_bytes: int = MAX_POSTED_BYTES  # of a study that is put on the worklist
    files: int = MAX_FILES  # of one study
    pixels: int = MAX_PIXELS  # of one image
    request_pixels: int = MAX_PIXELS_A_REQUEST
    images: int = MAX_IMAGES  # still ones; more are read as a series
    questions: int = MAX_QUESTIONS
    question_length: int = MAX_QUESTION_LENGTH
    given: int = MAX_GIVEN
    rewrite_length: int = MAX_REWRITE_LENGTH
    context_length: int = MAX_CONTEXT_LENGTH
    earlier_report_length: int = MAX_EARLIER_REPORT_LENGTH
    similar: int = MAX_SIMILAR
