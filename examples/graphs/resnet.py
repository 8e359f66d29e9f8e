"""ResNet-18 as a graph, checked against the same network in PyTorch: `resnet.py [DEVICE]`.

The weights are random. Batch normalisation is taken as already folded into the convolutions, as it
is for inference.
"""

import sys

import numpy as np
import torch
from torch.nn import functional

import opsmith as om
from opsmith import library


def resnet(x, convolve, relu, max_pool):
    """The layers before the classifier, in terms of some framework's operators."""
    x = max_pool(relu(convolve(x, "stem", 3, 64, 7, 2)))
    before = 64
    for number, width in enumerate([64, 64, 128, 128, 256, 256, 512, 512]):
        stride = width // before
        y = relu(convolve(x, f"{number}.first", before, width, 3, stride))
        if stride > 1:
            x = convolve(x, f"{number}.shortcut", before, width, 1, stride)
        x, before = relu(convolve(y, f"{number}.second", width, width, 3, 1) + x), width
    return x


def random_weights():
    generator, weights = np.random.default_rng(0), {}

    def add(name, *shape):
        scale = np.prod(shape[1:]) ** -0.5
        parts = generator.normal(0, scale, shape), generator.normal(0, 0.1, shape[0])
        weights[name] = [part.astype(np.float32) for part in parts]
        return 0

    resnet(0, lambda _, name, ins, outs, k, _s: add(name, outs, ins, k, k), abs, abs)
    add("classifier", 1000, 512)
    return weights


def in_pytorch(weights, images):
    def convolve(x, name, _ins, _outs, k, stride):
        return functional.conv2d(x, *map(torch.from_numpy, weights[name]), stride, k // 2)

    x = resnet(images, convolve, torch.relu, lambda x: functional.max_pool2d(x, 3, 2, 1))
    return functional.linear(x.mean((2, 3)), *map(torch.from_numpy, weights["classifier"]))


def resnet_graph(weights):
    def convolve(x, name, _ins, _outs, k, stride):
        return library.conv2d(x, *weights[name], stride, k // 2, channels_last=True)

    def max_pool(x):
        return library.max_pool2d(x, 3, 2, 1, channels_last=True)

    def forward(images):
        x = resnet(library.transpose(images, (0, 2, 3, 1)), convolve, library.relu, max_pool)
        matrix, bias = weights["classifier"]
        return library.mean(x, (1, 2)) @ matrix.T + bias

    return om.Graph("resnet18", forward, [om.TensorType(om.float32, ["batch", 3, 224, 224])])


def main(device="auto"):
    weights = random_weights()
    model = om.InferenceSession(device).compile(resnet_graph(weights))
    print(model.explain().splitlines()[0])
    for batch in 1, 2:
        images = np.random.default_rng(batch).standard_normal((batch, 3, 224, 224), np.float32)
        expected = in_pytorch(weights, torch.from_numpy(images)).numpy()
        error = np.abs(np.asarray(model(images)) - expected).max() / np.abs(expected).max()
        print(f"a batch of {batch}: at most {error:.1e} of the largest score from PyTorch")
        assert error < 1e-5


if __name__ == "__main__":
    main(*sys.argv[1:])
