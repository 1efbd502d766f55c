"""Two ranks with a pretend GPU each. Gloo carries their collectives, under NCCL's rules."""

import io
import multiprocessing
import pickle
import tempfile
import traceback
from datetime import timedelta
from unittest import mock

import faiss
import torch
from torch import Tensor, distributed

from repsnet.distributed import GPU_BACKEND, DistContext

from .pretend import HOST, PlacementError, pretend_gpus

_PATIENCE = timedelta(minutes=2)


class _Nccl:
    """Checks what repsnet sends. DDP's and FSDP2's own collectives go by unseen."""

    def __init__(self, gpus, backend):
        self._gpus, self._has_gloo = gpus, "cpu:gloo" in backend
        self._all_gather_object = distributed.all_gather_object

    def _gather(self, parts, own):
        with torch._C.DisableTorchFunction():
            self._all_gather_object(parts, own)

    def _agree(self, *call):
        """NCCL does not compare the ranks' calls. It hangs, or gives wrong sums."""
        calls = [None, None]
        self._gather(calls, call)
        if calls[0] != calls[1]:
            raise PlacementError(f"the ranks' collectives differ: {calls[0]} and {calls[1]}")

    def of_tensor(self, collective):
        def checked(tensor, *args, **kwargs):
            name, card = collective.__name__, self._gpus.card_of(tensor)
            if card != distributed.get_rank() and not (card is HOST and self._has_gloo):
                raise PlacementError(f"{name} of a tensor that is not on this rank's card")
            if card is not HOST and not _is_dense(tensor):
                raise PlacementError(f"{name} of a tensor that is not contiguous")
            self._agree(name, card is HOST, tuple(tensor.shape), tensor.dtype)
            return collective(tensor, *args, **kwargs)

        return checked

    def all_gather_object(self, parts, own):
        def refuse_cards(part):
            if isinstance(part, Tensor) and self._gpus.card_of(part) is not HOST:
                raise PlacementError("a gathered tensor would land on its sender's card")

        pickler = type("Pickler", (pickle.Pickler,), {"persistent_id": staticmethod(refuse_cards)})
        pickler(io.BytesIO()).dump(own)
        if not self._has_gloo:
            self._gpus.wait("all_gather_object")
        self._agree("all_gather_object")
        self._gather(parts, own)


def _is_dense(tensor):
    by_stride = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return tensor.permute(by_stride).is_contiguous()


def _run(task, rank, rendezvous, backend, results):
    try:
        # The parent's OpenMP threads were not forked, and each library would wait for its own.
        torch.set_num_threads(1)
        faiss.omp_set_num_threads(1)
        distributed.init_process_group("gloo", rendezvous, _PATIENCE, 2, rank)
        with pretend_gpus(2, rank) as gpus:
            nccl = _Nccl(gpus, backend)
            with mock.patch.multiple(
                distributed,
                all_reduce=nccl.of_tensor(distributed.all_reduce),
                broadcast=nccl.of_tensor(distributed.broadcast),
                all_gather_object=nccl.all_gather_object,
            ):
                result = task(DistContext.current(torch.device("cuda", rank)), gpus)
        if gpus.used - {rank}:
            raise PlacementError(f"rank {rank} used the cards {sorted(gpus.used)}")
        results.send((result, None))
    except Exception as error:  # noqa: BLE001
        results.send((isinstance(error, PlacementError), traceback.format_exc()))


def on_two_gpus(task, backend=GPU_BACKEND):
    """Both results of `task(dist, gpus)`. The ranks are forked, so they need import nothing."""
    context = multiprocessing.get_context("fork")
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict("os.environ", GLOO_SOCKET_IFNAME="lo"),
    ):
        ranks = []
        for rank in range(2):
            reader, writer = context.Pipe(duplex=False)
            arguments = task, rank, f"file://{folder}/rendezvous", backend, writer
            ranks.append((context.Process(target=_run, args=arguments), reader))
            ranks[-1][0].start()
            writer.close()
        try:
            assert all(reader.poll(5 * _PATIENCE.seconds) for _, reader in ranks), "a rank hangs"
            outcomes = [reader.recv() for _, reader in ranks]
        finally:
            for process, _ in ranks:
                process.kill()
                process.join()
    # A rank that fails takes the other with it, and a misplacement is then the cause.
    for misplaced, trace in sorted((one for one in outcomes if one[1]), reverse=True):
        raise (PlacementError if misplaced else AssertionError)(trace)
    return [result for result, _ in outcomes]
