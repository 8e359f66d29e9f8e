"""The Ascend path, in a process of its own, with the host library in CANN's place.

Its devices' memory is mapped with no access, so touching it from the host is a crash.
"""

import textwrap

import pytest
from support.extensions import SOURCES

import opsmith as om
from opsmith.runtime.installed import HOST_LIBRARY

PRELUDE = f"""
import ctypes, os, subprocess, sys
sys.path.insert(0, {str(SOURCES.parents[1])!r})
from numpy.testing import assert_array_equal as same
from pytest import raises
from support.extensions import SOURCES, bound, bound_add

cann = ctypes.CDLL(os.environ["ASCEND_HOME_PATH"] + "/lib64/libascendcl.so")
cann.opsmith_acl_imitate_devices(2)
add = bound_add(backend="ascend")
x = np.arange(12, dtype=np.float32).reshape(3, 4)
"""


@pytest.fixture
def on_ascend(script, run, tmp_path):
    (libraries := tmp_path / "cann/lib64").mkdir(parents=True)
    (libraries / "libascendcl.so").write_bytes(HOST_LIBRARY.read_bytes())
    for name in "libnnopbase.so", "libopapi.so":
        (libraries / name).symlink_to("libascendcl.so")

    def on_ascend(text):
        program = script(PRELUDE + textwrap.dedent(text) + "print('finished')")
        assert run(program, ASCEND_HOME_PATH=libraries.parent) == "finished"

    return on_ascend


def test_without_cann():
    for attempt in (lambda: om.tensor([1], "ascend"), lambda: om.Stream("Ascend:0")):
        with pytest.raises(RuntimeError, match=r'needs the CANN toolkit.*backend="CPU"'):
            attempt()


def test_the_same_source_runs_on_device_memory(on_ascend):
    on_ascend("""
        ops = om.CustomOpBuilder("npu", SOURCES / "mindspore.cpp", "Ascend", cflags="-O0").load()
        if sys.argv[1:] == ["touch"]:
            ops.host_transpose(x)
            sys.exit()
        same(ops.add(x.T, x.T[::-1], 2), x.T + 2 * x.T[::-1], strict=True)
        same(ops.chain(x, om.int64), x.astype(np.int64) + 7, strict=True)
        same(ops.copy(x[:, ::2]), x[:, ::2])
        same(ops.cat([x[:0], x]), x)
        y = x.copy()
        ops.add_(y[:, 1::2], x[:, :2])
        same(y[:, 1::2], x[:, 1::2] + x[:, :2])
        same(y[:, ::2], x[:, ::2])

        there = om.tensor(x, "ascend:1")
        for _ in range(200):
            there = ops.copy(there)
            ops.add_(there, om.tensor(np.ones_like(x), "ascend:1"))
        assert there.device == "ascend:1"
        same(there.numpy(), x + 200)

        child = subprocess.run([sys.executable, __file__, "touch"])
        assert child.returncode < 0, "the host could touch the device's memory"
    """)


def test_tensors_devices_and_streams(on_ascend):
    on_ascend("""
        first, second = om.tensor(x, "ascend"), om.tensor(x).to("ASCEND:1")
        assert (first.device, second.device) == ("ascend:0", "ascend:1")
        same(add(first, second.to("ascend:0"), 1).numpy(), 2 * x)
        same(add(x, x, 2, device="ascend:1"), 3 * x)
        assert add(om.tensor(x), x, 1).device == "cpu"
        same(om.tensor(x[:0], "ascend").numpy(), x[:0])

        one, other = om.Stream("ascend"), om.Stream("ascend")
        total = om.tensor(x, "ascend")
        for k in range(300):
            add(total, first, 1, out=total, stream=[one, other][k % 3 % 2])
        same(np.asarray(total), 301 * x)
        out = np.zeros((4, 3), np.float32).T
        assert add(first, first, 1, out=out) is out
        same(out, 2 * x)

        with raises(ValueError, match="`x` is on ascend:0, but `y` is on ascend:1"):
            add(first, second, 1)
        with raises(ValueError, match="the number of Ascend devices is 2"):
            om.Stream("ascend:2")
        with raises(ValueError, match="runs on cpu, but `x` is on ascend:0"):
            bound_add()(first, first, 1)
        with raises(ValueError, match="runs on ascend"):
            add(x, x, 1, device="cpu")
        with raises(BufferError, match="call .to"):
            np.from_dlpack(first)
        same(bound_add()(x, x, 1), 2 * x)
    """)


def test_errors_and_eviction_with_launches_in_flight(on_ascend):
    on_ascend("""
        stream, whole = om.Stream("ascend"), om.tensor(np.arange(5), "ascend")
        om.aclnn.set_cache_size(2)
        results = [add(whole, whole, k % 7, stream=stream) for k in range(500)]
        same([r.numpy()[1] for r in results], 1 + np.arange(500) % 7)

        failed = add(whole, om.tensor(np.arange(2), "ascend"), 1, stream=stream)
        with raises(RuntimeError, match=r"(?s)stage one.*broadcast.*called at .*script"):
            add(failed, failed, 1).numpy()
        add(whole, whole, 0.5, stream=stream)
        with raises(RuntimeError, match="(?s)AICORE_EXCEPTION.*alpha must be whole.*called at"):
            stream.synchronize()
        with raises(RuntimeError, match="alpha must be whole"):
            add(np.arange(5), np.arange(5), 0.5)
        same(add(whole, whole, 1, stream=stream).numpy(), 2 * np.arange(5))
    """)


def test_a_frameworks_context_is_kept(on_ascend):
    on_ascend("""
        assert cann.aclInit(None) == cann.aclrtSetDevice(1) == 0
        same(add(x, x, 1), 2 * x)
        device = ctypes.c_int32()
        assert cann.aclrtGetDevice(ctypes.byref(device)) == 0 and device.value == 1
    """)
