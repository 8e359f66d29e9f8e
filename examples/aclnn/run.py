"""Builds the vendor library and arg_min.cpp, and checks an operator of each against NumPy."""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import opsmith as om

HERE = Path(__file__).parent

PROTOTYPE = """
aclnnStatus aclnnMyLeakyReluGetWorkspaceSize(const aclTensor *x, double slope, aclTensor *out,
                                             uint64_t *workspaceSize, aclOpExecutor **executor);
"""


def install_vendor(folder: Path) -> None:
    library = folder / "op_api" / "lib" / "libcust_opapi.so"
    library.parent.mkdir(parents=True)
    flags = ["-std=c++17", "-O3", "-shared", "-fPIC", "-Wl,-Bsymbolic-functions"]
    flags.append(f"-I{om.get_include()}")
    subprocess.run(["g++", *flags, HERE / "vendor" / "leaky_relu.cpp", "-o", library], check=True)


def main() -> None:
    x = np.random.default_rng(0).standard_normal((3, 4, 5), np.float32)
    ops = om.CustomOpBuilder("example", HERE / "arg_min.cpp", backend="CPU").load()
    np.testing.assert_array_equal(ops.arg_min(x, 1), x.argmin(1))
    with tempfile.TemporaryDirectory() as vendor:
        install_vendor(Path(vendor))
        os.environ["ASCEND_CUSTOM_OPP_PATH"] = vendor
        leaky_relu = om.aclnn.bind(PROTOTYPE, outputs={"out": lambda x: x})
        np.testing.assert_array_equal(leaky_relu(x, 0.25), np.where(x > 0, x, x / 4))
    print("arg_min and leaky_relu agree with NumPy.")


if __name__ == "__main__":
    main()
