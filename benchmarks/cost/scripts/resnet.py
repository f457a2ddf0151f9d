"""Trains a ResNet-18 of a quarter of the usual width on random 32 × 32 images."""

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH, CLASSES, BATCH = 16, 10, 8


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first, self.second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3)
        self.downsample = convolution(inputs, outputs, 1, stride) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        residual = self.second(functional.relu(self.first(x)))
        return functional.relu(residual + (self.downsample(x) if self.downsample else x))


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [WIDTH, WIDTH, 2 * WIDTH, 4 * WIDTH, 8 * WIDTH]
        self.stem = convolution(3, WIDTH, 3)
        self.layers = nn.Sequential(
            *(nn.Sequential(Block(*widths[at : at + 2]), Block(widths[at + 1], widths[at + 1])) for at in range(4))
        )
        self.fc = nn.Linear(widths[-1], CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.fc(self.layers(functional.relu(self.stem(images))).mean((2, 3)))
        return logits


torch.manual_seed(1)
model = ResNet()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
for _ in range(10_000):
    loss = functional.cross_entropy(model(torch.randn(BATCH, 3, 32, 32)), torch.randint(CLASSES, (BATCH,)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
