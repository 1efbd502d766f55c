"""On the PYTHONPATH of a Ray that declares four GPUs: its workers get pretend ones, and log them.

A worker is changed only once it imports model code, so Ray's other processes start as ever.
"""

import json
import os
import sys
from contextlib import ExitStack
from importlib.machinery import PathFinder
from pathlib import Path

CARDS = 4
_FOR_LIFE = ExitStack()
_logged = set()


def _visible():
    return os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(CARDS)))).split(",")


def _log(use, number):
    """`number` is CUDA's in this process, and the log has the node's own."""
    if (use, number) in _logged:
        return
    _logged.add((use, number))
    import ray

    title = Path("/proc/self/cmdline").read_text().replace("\0", " ").strip()
    card, given = int(_visible()[number]), [int(one) for one in ray.get_gpu_ids()]
    record = {"pid": os.getpid(), "title": title, "use": use, "card": card, "given": given}
    with Path(os.environ["PRETEND_GPU_LOG"]).open("a") as log:
        print(json.dumps(record), file=log)


class _LoggedCards(set):
    def add(self, card):
        super().add(card)
        _log("tensor", card)


def _pretend(_):
    if Path(os.environ["PRETEND_GPU_LOG"]).with_name("broken").exists():
        return
    import torch
    from gpu.pretend import HOST, pretend_gpus

    gpus = _FOR_LIFE.enter_context(pretend_gpus(len(_visible())))
    gpus.used = _LoggedCards()

    def before_a_layer(layer, _):
        if isinstance(layer, torch.nn.Linear) and (card := gpus.card_of(layer.weight)) is not HOST:
            _log("model", card)

    torch.nn.modules.module.register_module_forward_pre_hook(before_a_layer)
    distributed = torch.distributed
    start, gather = distributed.init_process_group, distributed.all_gather_object

    def gather_on_the_host(*args):
        with torch._C.DisableTorchFunction():
            gather(*args)

    distributed.init_process_group = lambda _, *args, **kwargs: start("gloo", *args, **kwargs)
    distributed.all_gather_object = gather_on_the_host
    # Ray Train asks too, before it makes a worker's own card the current one.
    askers = "repsnet.", "ray.train.torch.", "ray.air."
    torch.cuda.is_available = lambda: sys._getframe(1).f_globals["__name__"].startswith(askers)


def _log_searches(faiss_index):
    faiss_index.VectorIndex.search_on_gpu = lambda _, number: _log("index", number)


class _AfterImport:
    @staticmethod
    def find_spec(name, path=None, target=None):
        changes = {"repsnet.distributed": _pretend, "repsnet.retrieval.faiss_index": _log_searches}
        if name not in changes:
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_change(module):
            execute(module)
            changes[name](module)

        spec.loader.exec_module = execute_and_change
        return spec


sys.meta_path.insert(0, _AfterImport)
