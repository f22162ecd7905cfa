"""NCAT in a plain PyTorch loop, on scikit-learn's handwritten digits.

python examples/plain_loop.py
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from pipeline import NCATLoss, evaluate

EPOCHS, THREATS = 20, {"linf": 0.1, "l1": 1.5}

torch.manual_seed(0)
digits = load_digits()
images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
labels = torch.tensor(digits.target)
loader = DataLoader(TensorDataset(images[:1500], labels[:1500]), 64, shuffle=True, drop_last=True)

model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.SiLU(), nn.Flatten(), nn.Linear(16 * 6 * 6, 10))
criterion = NCATLoss(model, total_steps=EPOCHS * len(loader), threats=THREATS, weight=1, noise=0.05)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(EPOCHS):
    for batch, targets in loader:
        optimizer.zero_grad()
        criterion(batch, targets).backward()
        optimizer.step()

result = evaluate(model, images[1500:], labels[1500:], THREATS, suite="fast")
print(f"Clean accuracy {result.clean:.1%}, union accuracy {result.union:.1%}")
