"""The C++ sources of the tests, and aclnn operators that several of them bind."""

import subprocess
from pathlib import Path

import opsmith as om

SOURCES = Path(__file__).parents[1] / "extensions/sources"
IN_A_VENDOR = "op_api/lib/libcust_opapi.so"


def bound(name, parameters, backend=None, updates=(), **outputs):
    prototype = (
        f"aclnnStatus {name}GetWorkspaceSize({parameters}, uint64_t *size, aclOpExecutor **e);"
    )
    return om.aclnn.bind(prototype, outputs, updates=updates, backend=backend)


def bound_add(name="aclnnAdd", backend=None):
    parameters = "const aclTensor *x, const aclTensor *y, const aclScalar *alpha, aclTensor *out"
    return bound(name, parameters, backend, out=lambda x: x)


def build_vendor(folder, mark):
    library = folder / IN_A_VENDOR
    library.parent.mkdir(parents=True, exist_ok=True)
    flags = ["-std=c++17", "-shared", "-fPIC", f"-DMARK={mark}", f"-I{om.get_include()}"]
    subprocess.run(["g++", *flags, SOURCES / "vendor.cpp", "-o", library], check=True)
    return folder
