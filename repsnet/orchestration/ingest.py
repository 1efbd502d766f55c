"""Ingest on a cluster: Ray Data's workers fetch and decode the images, and write them."""

from collections.abc import Callable, Iterator, Sequence

from repsnet.data import ingest as job
from repsnet.data.image_ingestor import Job, R
from repsnet.data.options import IngestOptions
from repsnet.data.summary import DatasetSummary
from repsnet.orchestration.cluster import on_cluster, ray_session
from repsnet.orchestration.map_batches import map_blocks
from repsnet.orchestration.nodes import require_shared
from repsnet.progress import say
from repsnet.storage.files import Uri, absolute


def ingest(
    source: job.Sources,
    dataset: Uri,
    options: IngestOptions | None = None,
    *,
    address: str | None = None,
    overwrite: bool = False,
) -> DatasetSummary:
    """The same dataset with or without a cluster. Without one, Ray is not started."""
    if not on_cluster(address):
        return job.ingest(source, dataset, options, overwrite=overwrite)
    options = options or IngestOptions()
    sources = job.sources_of(source, options.format)
    folders = [uri for uri in sources if isinstance(uri, str)]
    with ray_session(address):
        require_shared(*folders, *options.train_only, output=absolute(dataset))
        say("Ingesting on Ray")
        return job.ingest(sources, dataset, options, overwrite=overwrite, run=_on_ray)


def _on_ray(jobs: Sequence[Job[R]]) -> Iterator[R]:
    return map_blocks(_worker, jobs)


def _worker() -> Callable[[Job[R]], R]:
    return lambda block: block()
