import torch

from repsnet.models.encoders.backbones import load_backbone
from repsnet.models.encoders.transformers_vision import hidden_state
from repsnet.models.gpu_path import gpu_path_forced
from repsnet.settings.schema import ModelConfig
from repsnet.training.dry_run import PeakBytes


def test_a_gpus_attention_equals_the_stock_one_and_keeps_no_weights():
    cvt = load_backbone("vision", "random:cvt", ModelConfig()).module.double().eval()
    torch.manual_seed(0)
    for weight in cvt.parameters():  # fresh ones attend to all tokens alike
        torch.nn.init.normal_(weight, std=0.5)
    pixels = torch.randn(1, 3, 192, 192, dtype=torch.float64, requires_grad=True)

    def run():
        with PeakBytes() as tensors:
            hidden = hidden_state(cvt, pixels)
        return tensors.peak, (hidden, torch.autograd.grad(hidden.square().sum(), pixels))

    stock_bytes, stock = run()
    with gpu_path_forced():
        fused_bytes, fused = run()
    torch.testing.assert_close(fused, stock)
    assert fused_bytes < stock_bytes / 2
