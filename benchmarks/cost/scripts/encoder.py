"""A small transformer encoder with nothing wrong in it."""

import torch
from torch import nn

tokens, head = nn.Embedding(1000, 128), nn.Linear(128, 10)
encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True), 4)
optimizer = torch.optim.AdamW(nn.ModuleList([tokens, encoder, head]).parameters(), lr=1e-3)
for _ in range(200):
    ids, labels = torch.randint(0, 1000, (16, 64)), torch.randint(0, 10, (16,))
    optimizer.zero_grad()
    nn.functional.cross_entropy(head(encoder(tokens(ids)).mean(1)), labels).backward()
    optimizer.step()
