"""Short ways to build and check graphs."""

import numpy as np

import opsmith as om


def typed(*shape, dtype=om.float32):
    return om.TensorType(dtype, shape)


def compiled(forward, *types, device="cpu", **options):
    return om.InferenceSession(device, **options).compile(om.Graph("net", forward, types))


def inputs_for(types, seed=0, **sizes):
    random = np.random.default_rng(seed)
    shapes = ([sizes.get(n, 11) if isinstance(n, str) else n for n in t.shape] for t in types)
    return [(4 * random.normal(size=s)).astype(t.dtype) for s, t in zip(shapes, types, strict=True)]
