"""Running the language's and the library's tests on a GPU: `pytest --device NAME`."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest import mock

from opsmith.backends.gpu import teams
from opsmith.runtime import devices, operands
from support import cuda_double


def prepare(name):
    """The device's name. "double" is CUDA with the test double for a driver."""
    if name == "double":
        cuda_double.install()
    return devices.device_name("cuda" if name == "double" else name, "--device")


@contextmanager
def calling_on(name, as_a_gpu=True, shares_short_loops=True):
    """Calls that name no device go to this one. Even a CPU may get the code that a GPU would."""
    gpu = devices.find_device(name, "--device").gpu
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(operands, "DEFAULT_DEVICE", name))
        if as_a_gpu:
            patches.enter_context(
                mock.patch.object(gpu, "target", replace(gpu.target, is_cpu=False))
            )
        if shares_short_loops:
            patches.enter_context(mock.patch.object(teams, "_SHORTEST", 3))
        yield
