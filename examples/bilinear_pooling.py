"""Pool a pretrained ResNet's feature maps for real photographs, compare with full bilinear pooling, and train.

It needs torch, torchvision, timm and Pillow, and downloads timm/resnet18.a1_in1k from Hugging Face.
"""

import numpy as np
import timm
import torch
from sklearn.datasets import load_sample_images
from torch import Tensor, nn

from gpusketch.torch import CompactBilinearPooling

torch.manual_seed(0)
backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0, global_pool="").eval()
mean, deviation = (torch.tensor(backbone.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
photos = (torch.tensor(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 255 - mean) / deviation


def random_crops(count: int) -> tuple[Tensor, Tensor]:
    """Each is labelled with the photograph, and the half of it, that it comes from."""
    labels, corners = torch.arange(count) % 4, torch.randint(160, (count, 2)).tolist()
    crops = [
        photos[label // 2, :, top:, 320 * (label % 2) + left :][:, :160, :160]
        for label, (top, left) in zip(labels.tolist(), corners, strict=True)
    ]
    return torch.stack(crops), labels


with torch.no_grad():
    maps = backbone(random_crops(32)[0])
    full = (maps.flatten(2) @ maps.flatten(2).mT).flatten(1)
    exact = full @ full.T
    print(f"Full bilinear pooling has {full.shape[1]:,} features. Relative error of the inner products between images:")
    for width in (512, 2048, 8192):
        pooled = CompactBilinearPooling(512, 512, width)(maps)
        print(f"{width:>6} features: {torch.dist(pooled @ pooled.T, exact) / exact.norm():.1%}")

# The gradient passes through the pooling layer into the backbone's last stage.
backbone.requires_grad_(False).layer4.requires_grad_(True)
model = nn.Sequential(backbone, CompactBilinearPooling(512, 512, 8192, normalize=True), nn.Linear(8192, 4))
optimiser = torch.optim.Adam(
    [{"params": backbone.layer4.parameters(), "lr": 1e-4}, {"params": model[2].parameters(), "lr": 1e-2}]
)
for step in range(31):
    images, labels = random_crops(16)
    loss = nn.functional.cross_entropy(model(images), labels)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 10 == 0:
        print(f"step {step:>2}: loss {loss.item():.3f}")
with torch.no_grad():
    images, labels = random_crops(100)
    print(f"Accuracy on fresh crops of the same photographs: {(model(images).argmax(1) == labels).float().mean():.0%}")
