import psutil
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from repsnet.training.dry_run import CudaKernels, DryRun, PeakBytes

MIB = 2**20


def test_large_tensors_are_counted_and_take_no_memory():
    before = psutil.Process().memory_info().rss
    with DryRun(), PeakBytes() as tensors:
        first = torch.empty(2**14, 2**14)
        second = (first @ first).add_(1).T[1:]
        del first
    assert (tensors.peak, tensors.held) == (2048 * MIB, 1024 * MIB)
    assert second.shape == (2**14 - 1, 2**14)
    assert psutil.Process().memory_info().rss - before < 512 * MIB


def test_indices_masks_and_small_tensors_keep_their_values():
    with DryRun():
        mask = torch.arange(2**15) % 4 == 0
        assert torch.empty(2**15, 2)[mask].shape == (2**13, 2)
        assert (torch.ones(2) * mask.sum()).tolist() == [2**13] * 2


def test_cudas_kernels_are_followed_when_a_block_runs_again():
    dtypes, scores = [], torch.ones(4, 4, dtype=torch.bfloat16, requires_grad=True)

    def block(values):
        dtypes.append((weights := values.softmax(-1)).dtype)
        return weights.square()

    with CudaKernels():
        with torch.autocast("cpu", torch.bfloat16):
            loss = checkpoint(block, scores, use_reentrant=False).sum()
        loss.backward()
    assert dtypes == [torch.float32] * 2


def test_attention_with_dropout_keeps_no_weights_as_on_cuda():
    heads = torch.ones(1, 1, 512, 8, requires_grad=True)
    with CudaKernels(), PeakBytes() as tensors:
        functional.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.1)
    assert tensors.peak < 512 * 512
