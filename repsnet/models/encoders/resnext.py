"""ResNeXt, which transformers lacks, with the parameter names of the published weights."""

import re

from torch import Tensor, nn

from repsnet.models.encoders.pretrained import WeightFiles, load_weights, read_weights
from repsnet.models.encoders.spec import JsonConfig

_DEPTHS = {"14": (1, 1, 1, 1), "50": (3, 4, 6, 3), "101": (3, 4, 23, 3), "152": (3, 8, 36, 3)}
_BASIC_DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}  # these have no bottleneck
# A bottleneck ResNet is the same network with one group.
_NAME = re.compile(r"res(?:next|net)(14|50|101|152)(?:_(\d+)x(\d+)d)?")


def is_resnext(architecture: str) -> bool:
    return architecture in _BASIC_DEPTHS or _NAME.fullmatch(architecture) is not None


def accepts(config: JsonConfig) -> bool:
    return "model_type" not in config and is_resnext(config.get("architecture", ""))


def build(config: JsonConfig, layers: int | None, source: str | None) -> nn.Module:
    network = ResNeXt(config["architecture"])
    if source:
        load_weights(network, read_weights(source, WeightFiles()))
    return network


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))


class _Basic(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)
        return y.relu()  # type: ignore[no-any-return]


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, inner: int, outputs: int, groups: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, inner, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(inner)
        self.conv2 = nn.Conv2d(inner, inner, 3, stride, padding=1, groups=groups, bias=False)
        self.bn2 = nn.BatchNorm2d(inner)
        self.conv3 = nn.Conv2d(inner, outputs, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu()
        y = self.bn2(self.conv2(y)).relu()
        y = self.bn3(self.conv3(y)) + self.downsample(x)
        return y.relu()  # type: ignore[no-any-return]


class ResNeXt(nn.Sequential):
    """A ResNeXt or ResNet up to its last feature map, named as in timm: `resnext101_32x8d`."""

    def __init__(self, architecture: str) -> None:
        super().__init__()
        match = _NAME.fullmatch(architecture)
        if not is_resnext(architecture):
            raise ValueError(f"not a ResNeXt: {architecture}")
        self.add_module("conv1", nn.Conv2d(3, 64, 7, 2, padding=3, bias=False))
        self.add_module("bn1", nn.BatchNorm2d(64))
        self.add_module("relu", nn.ReLU())
        self.add_module("maxpool", nn.MaxPool2d(3, 2, padding=1))
        self.channels = 64
        for stage, depth in enumerate(_DEPTHS[match[1]] if match else _BASIC_DEPTHS[architecture]):
            blocks: list[nn.Module] = []
            outputs = (256 if match else 64) * 2**stage
            for stride in [2 if stage else 1] + [1] * (depth - 1):
                if match:
                    groups = int(match[2] or 1)
                    inner = groups * int(match[3] or 64) * 2**stage
                    blocks.append(_Bottleneck(self.channels, inner, outputs, groups, stride))
                else:
                    blocks.append(_Basic(self.channels, outputs, stride))
                self.channels = outputs
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
