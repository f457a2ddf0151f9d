"""An LSTM on a PackedSequence, whose backward pass makes a full-size gradient for each time step."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

lstm, head = nn.LSTM(32, 64, batch_first=True), nn.Linear(64, 2)
optimizer = torch.optim.SGD([*lstm.parameters(), *head.parameters()], lr=1e-2)
x, y = torch.randn(16, 160, 32), torch.randint(2, (16,))
lengths = torch.linspace(160, 100, 16).long()
for _ in range(200):
    optimizer.zero_grad()
    last = lstm(pack_padded_sequence(x, lengths, batch_first=True))[1][0][0]
    nn.functional.cross_entropy(head(last), y).backward()
    optimizer.step()
