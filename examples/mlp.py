"""An ordinary classifier: a multilayer perceptron fed by a DataLoader."""

import torch
from torch import Tensor, nn
from torch.profiler import record_function
from torch.utils.data import DataLoader, TensorDataset


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 2 * width)
        self.contract = nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.expand(self.norm(x))
        hidden = nn.functional.gelu(hidden)
        update: Tensor = self.contract(hidden)
        return x + update


class Classifier(nn.Module):
    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.embed = nn.Linear(784, width)
        self.blocks = nn.Sequential(Block(width), Block(width), Block(width))
        self.head = nn.Linear(width, 10)

    def forward(self, images: Tensor) -> Tensor:
        x = self.embed(images.flatten(1))
        x = self.blocks(x)
        logits: Tensor = self.head(x)
        return logits


device = "cuda" if torch.cuda.is_available() else "cpu"
dataset = TensorDataset(torch.randn(8192, 28, 28), torch.randint(0, 10, (8192,)))
loader = DataLoader(dataset, batch_size=256, shuffle=True)
model = Classifier().to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

for epoch in range(10):
    for step, (images, labels) in enumerate(loader):
        optimizer.zero_grad()
        with record_function("model"):
            logits = model(images.to(device))
        with record_function("loss"):
            loss = nn.functional.cross_entropy(logits, labels.to(device))
        loss.backward()
        optimizer.step()
        if step % 4 == 0:
            print(f"epoch {epoch}, step {step}: loss {loss.item():.3f}")
