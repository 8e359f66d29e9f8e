"""The compiler warns of the races that it can prove, and of no others."""

import runpy
import textwrap

import numpy as np
import pytest

import opsmith as om

HEAD = """\
import opsmith as om

@om.op
def operator(x: om.MutableTensor, a: om.MutableTensor, data: om.Tensor, shift: int):
    n = x.size
"""
EACH = "for i in om.foreach(n):\n"
NEST = "".join(f"{' ' * k}for {name} in om.foreach(n):\n" for k, name in enumerate("ijklm"))

# The lines that end in `#` are the ones to name.
RACES = [
    EACH + "    x[0] = data[i] - x[0] #",
    EACH + "    x[0] += data[i] #\n    a[i, 0] = x[0] #",
    EACH + "    x[0] += data[i] #\n    x[0] *= 2 #",
    EACH + "    last = x[n - 1] #\n    x[i] = last #",
    EACH + "    x[i // 2] = i #",
    EACH + "    x[i] = x[n - 1 - i] #",
    EACH + "    if i > 0:\n        x[i] = x[i - 1] #",
    EACH + "    if data[0] >= 0:\n        x[3] = i #",
    EACH + "    om.atomic_add(x, 0, 1) #\n    a[i, 0] = x[0] #",
    EACH + "    for k in range(n):\n        x[k] = a[i, k] #",
    EACH + "    for k in om.foreach(n):\n        x[data[i]] = a[i, k] #",
    "for i in om.foreach(n - shift):\n    old = x[i] #\n    x[i + shift] = old #",
    "for i, j in om.foreach(a.shape):\n    a[i, j] = a[j, i] #",
    "for i, j in om.foreach(a.shape):\n    x[j] = a[i, j] #",
    "for _ in range(2):\n    for i in om.foreach(range(1, n)):\n        x[i] += x[i - 1] #",
    "for i, j in om.foreach(a.shape):\n    if 0 < j < n > i > 0:\n        a[i, j] = a[i, j - 1] #",
    "for i in om.foreach(data[5]):\n    x[0] = i #",
    "for k in range(8):\n    for i in om.foreach(k):\n        x[k] = data[i] #",
    NEST + "     a[i, j] = k + l + m #",
    EACH + "    if data[i] > x[0]: #\n        x[0] = data[i] #",
]
HARMLESS = [
    "for i, j in om.foreach((n, data.size - 11)):\n    x[i * (shift - 4) + j] = i",
    "for i in om.foreach(min(data[5], 1)):\n    x[0] = i",
    "assert data[1] <= 1\nfor i in om.foreach(data[1]):\n    x[0] = i",
    EACH + "    x[i] += x[i] * data[n - 1 - i]",
    EACH + "    x[data[i]] = i",
    EACH + "    if i == 0:\n        x[0] = 1",
    EACH + "    if data[i] == 3:\n        x[0] = i",
    EACH + "    if data[i] != 3:\n        continue\n    x[0] = i",
    EACH + "    om.atomic_add(x, 0, 1)",
    EACH + "    x[0] += data[i]",
    EACH + "    for k in om.foreach(n):\n        x[data[k]] += a[i, k]",
    EACH + "    own = om.local(1, x.dtype)\n    own[0] = i\n    x[i] = own[0]",
    EACH + "    for k in range(1, n):\n        a[i, k] += a[i, k - 1]",
    EACH + "    for _ in range(int(data[i] == 3)):\n        x[0] = i",
    EACH + "    k = 0\n    while data[k] != i:\n        k += 1\n    x[k] = i",
    "for i in om.foreach(n // 2):\n    x[i], x[n - 1 - i] = x[n - 1 - i], x[i]",
    "for i in om.foreach(range(1, n - 1, 2)):\n    x[i] = x[i - 1] + x[i + 1]",
    "for i, j in om.foreach(a.shape):\n    if j < i:\n        a[i, j] = a[j, i]",
    "for i in range(n):\n    x[0] += x[i]",
    "for i in om.foreach(1):\n    x[0] = i",
]


def operator_of(tmp_path, body):
    path = tmp_path / "racy.py"
    path.write_text(HEAD + textwrap.indent(body, "    ") + "\n")
    return path, runpy.run_path(str(path))["operator"]


def arguments(n=12):
    return np.zeros(n, np.int64), np.zeros((n, n), np.int64, order="F"), np.arange(n), 5


@pytest.mark.parametrize("body", RACES)
def test_a_race_is_reported_with_its_lines(tmp_path, monkeypatch, body):
    path, operator = operator_of(tmp_path, body)
    with pytest.warns(om.RaceWarning, match="operator has a race") as caught:
        operator.infer(*arguments())
    for number, line in enumerate(path.read_text().splitlines(), 1):
        assert (f"{path}:{number}:" in str(caught[0].message)) == line.endswith("#")
    assert "THIS IS A RACE" in operator.explain(*arguments())
    monkeypatch.setenv("OPSMITH_INTERPRET", "1")
    with pytest.raises(om.RaceError):
        operator(*arguments())


@pytest.mark.parametrize("body", HARMLESS)
def test_nothing_is_reported_where_the_interpreter_finds_nothing(tmp_path, monkeypatch, body):
    operator = operator_of(tmp_path, body)[1]
    assert operator.infer(*arguments()) == []  # a warning would be an error
    monkeypatch.setenv("OPSMITH_INTERPRET", "1")
    operator(*arguments())


def test_code_from_the_cache_is_warned_of_too(tmp_path):
    for _ in range(2):
        with pytest.warns(om.RaceWarning):
            operator_of(tmp_path, RACES[0])[1](*arguments())


def test_a_graph_warns_when_the_node_is_added():
    @om.op
    def total(x: om.Tensor):
        out = om.zeros(1, x.dtype)
        for i in om.foreach(x.size):
            out[0] = x[i]
        return out

    with pytest.warns(om.RaceWarning, match=r"out\[0\] = x\[i\]"):
        om.Graph("summed", total, [om.TensorType(om.float32, ["n"])])


def test_the_strides_of_a_short_out_are_not_tried_on_longer_axes():
    @om.op
    def cleared(x: om.Tensor):
        return om.zeros_like(x)

    out = np.ones((3, 2, 1))[::-1]
    assert not cleared(np.ones((3, 2, 1)), out=out).any()


def test_a_race_late_in_a_called_operator_is_found():
    @om.op
    def racy(x: om.Tensor):
        n = x.size
        counts, out = om.zeros((n, n, n, n), x.dtype), om.zeros(n, x.dtype)
        for i in om.foreach(counts.shape):
            for _a in range(n):
                for _b in range(n):
                    for _c in range(n):
                        counts[i] += 1
        for j in om.foreach(n):
            out[0] = x[j]
        return out

    @om.op
    def caller(x: om.Tensor):
        return racy(x)

    with pytest.warns(om.RaceWarning, match="caller has a race"):
        caller(np.ones(8))
