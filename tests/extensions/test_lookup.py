import os
import shutil

import numpy as np
import pytest
from support.extensions import IN_A_VENDOR, bound

import opsmith as om


def mark():
    """Which vendor library serves."""
    return bound("aclnnMark", "aclTensor *out", out=lambda: om.TensorType(om.int32, ()))()


@pytest.fixture
def toolkit(vendors, tmp_path, monkeypatch):
    """An ASCEND_OPP_PATH with vendors `a` and `b`, and its config.ini."""
    folder = tmp_path / "opp/vendors"
    folder.mkdir(parents=True)
    (folder / "a").symlink_to(vendors(1))
    (folder / "b").symlink_to(vendors(2))
    monkeypatch.setenv("ASCEND_OPP_PATH", str(folder.parent))
    return folder / "config.ini"


def test_the_order_of_the_search(vendors, toolkit, tmp_path, monkeypatch):
    (libraries := tmp_path / "lib64").mkdir()
    (libraries / "libaclnn_math.so").symlink_to(vendors(2) / IN_A_VENDOR)
    assert mark() == 2
    (libraries / "libopapi.so").symlink_to(vendors(1) / IN_A_VENDOR)
    assert mark() == 1
    (libraries / "libopapi_nn.so").symlink_to(vendors(2) / IN_A_VENDOR)
    assert mark() == 2
    toolkit.write_text("load_priority=absent,a,b\n")
    assert mark() == 1
    monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", f"{tmp_path}::{vendors(2)}/:{vendors(1)}")
    assert mark() == 2


def test_a_vendor_comes_before_the_host_library(vendors, monkeypatch):
    def cast():
        parameters = "const aclTensor *x, aclDataType to, aclTensor *out"
        op = bound("aclnnCast", parameters, out=lambda x, to: om.TensorType(to, x.shape))
        return op(np.array(7.0), om.int32)

    for number, expected in (1, 7), (2, 2):
        monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", str(vendors(number)))
        assert cast() == expected


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbfload_priority=b,a\r\n",
        b"# load_priority=a\n[vendors]\n  LOAD_PRIORITY = , b , a  # b is newer",
        "load_priority=b\r\n".encode("utf-16"),
        b'load_priority="b, a"',
        b"# caf\xe9\rload_priority=b",
    ],
)
def test_config_files_as_people_save_them(toolkit, saved):
    toolkit.write_bytes(saved)
    assert mark() == 2


def test_unlisted_vendors_and_huge_lists(toolkit):
    with pytest.raises(RuntimeError, match="aclnnMark was not found"):
        mark()
    toolkit.write_text("load_priority=" + "a," * (1 << 20))
    with pytest.raises(ValueError, match="over 1 MiB"):
        mark()


def test_a_missing_operator_lists_the_places(vendors, tmp_path, monkeypatch, capsys):
    broken = tmp_path / "broken" / IN_A_VENDOR
    broken.parent.mkdir(parents=True)
    broken.write_text("not a library")
    monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", f"{tmp_path}:{tmp_path}/broken:{vendors(1)}")
    with pytest.raises(RuntimeError) as raised:
        bound("aclnnHalf", "aclTensor *xRef")
    _, absent, unloadable, half, host, advice = str(raised.value).splitlines()
    assert absent == f"  {tmp_path / IN_A_VENDOR} (no such file or directory)"
    assert unloadable.startswith(f"  {broken} (passed over: ")
    assert half.endswith("(it has aclnnHalfGetWorkspaceSize alone)")
    assert host.endswith("libopsmith_acl.so")
    assert "ASCEND_CUSTOM_OPP_PATH" in advice
    assert f"passing over {broken}" in capsys.readouterr().err


def test_another_users_library_is_passed_over(vendors, tmp_path, monkeypatch, capsys):
    foreign = shutil.copytree(vendors(2), tmp_path / "foreign")
    if os.geteuid() == 0:
        os.chown(foreign / IN_A_VENDOR, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", str(foreign))
    with pytest.raises(RuntimeError, match="belongs to another user"):
        mark()
    assert "belongs to another user" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (
            1,
            r"GetWorkspaceSize \(stage one\) .* ACLNN_ERR_INNER_TILING_ERROR \(561002\): no tiling",
        ),
        (2, r" \(stage two\) failed with .*12345.*: no luck"),
    ],
)
def test_a_failed_stage(vendor, stage, message):
    with pytest.raises(RuntimeError, match=f"^aclnnFails: aclnnFails{message}"):
        bound("aclnnFails", "int64_t stage, aclTensor *xRef")(stage, np.ones(1))


def test_a_vendor_that_throws(vendor):
    with pytest.raises(RuntimeError, match="aclnnFails: thrown"):
        bound("aclnnFails", "int64_t stage, aclTensor *xRef")(0, np.ones(1))


def test_a_rebuilt_library_warns(vendors, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", str(shutil.copytree(vendors(1), tmp_path / "v")))
    assert mark() == 1
    shutil.rmtree(tmp_path / "v")
    shutil.copytree(vendors(2), tmp_path / "v")
    with pytest.warns(RuntimeWarning, match="until Python is restarted"):
        mark()
