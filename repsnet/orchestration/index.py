"""Embedding a dataset for a model's index on Ray Data, where the user has a cluster."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Split
from repsnet.inference.metadata import open_model
from repsnet.orchestration.capacity import offers_gpus
from repsnet.orchestration.cluster import ray_session
from repsnet.orchestration.map_batches import map_blocks
from repsnet.orchestration.nodes import require_shared
from repsnet.progress import Progress
from repsnet.retrieval.index import Vectors

_BLOCK_SIZE = 512  # studies


def embed_on_ray(
    model: str,
    dataset: Dataset,
    splits: Sequence[Split],
    studies: Sequence[int],
    address: str | None,
) -> Vectors:
    from repsnet.inference.indexing import Embedder  # removing and resharding need no PyTorch

    blocks = [studies[at : at + _BLOCK_SIZE] for at in range(0, len(studies), _BLOCK_SIZE)]
    progress, keys = Progress("indexing", len(studies)), []
    with ray_session(address):
        require_shared(model, dataset.uri)
        gpus = int(offers_gpus(expected=open_model(model)[1].settings.train.gpu))
        embedder = partial(Embedder, model, dataset, splits)
        results = map_blocks(embedder, blocks, gpus=gpus)
        for block, vectors in zip(blocks, results, strict=True):
            keys.append(vectors)
            progress.advance(len(block))
    return np.concatenate(keys)
