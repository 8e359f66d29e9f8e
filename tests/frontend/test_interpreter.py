import numpy as np
import pytest

import opsmith as om


@pytest.fixture(autouse=True)
def _interpreted(monkeypatch):
    monkeypatch.setenv("OPSMITH_INTERPRET", "1")


def test_print_shows_typed_values(capsys):
    @om.op
    def show(x: om.Tensor):
        for i in om.foreach(x.size):
            print(i, x[i] * 0.1, (x[i] * 0.1).dtype)

    show(np.array([1, 3], np.float32))
    assert capsys.readouterr().out == "0 0.1 float32\n1 0.3 float32\n"


def test_pdb_stops_in_the_kernel(script, run):
    program = script("""
        @om.op
        def stops(x: om.Tensor):
            doubled = x[1] * 2
            breakpoint()
            return None

        stops(np.array([5, 21]))
    """)
    output = run(program, input="p doubled, x[0]\ncontinue\n", OPSMITH_INTERPRET=1)
    assert "stops()" in output and "(42, 5)" in output


def test_a_race_is_reported_with_both_lines():
    @om.op
    def running_sum(x: om.MutableTensor):
        for i in om.foreach(range(1, x.size)):
            before = x[i - 1]
            x[i] += before

    with pytest.raises(
        om.RaceError,
        match=r"(?s)writes an element of x.*x\[i\] \+= before.*another reads it.*before = x",
    ):
        running_sum(np.ones(3))


def test_races_between_outer_iterations_and_with_atomics():
    @om.op
    def totals(x: om.Tensor, atomic: om.Const[bool], peek: om.Const[bool] = False):
        out = om.zeros(x.shape[1], x.dtype)
        for r in om.foreach(x.shape[0]):
            for c in om.foreach(x.shape[1]):
                if atomic:
                    om.atomic_add(out, c, x[r, c] + (out[c] if peek else 0))
                else:
                    out[c] = 2 * out[c] + x[r, c]
        return out

    assert totals(np.ones((3, 2)), True).tolist() == [3, 3]
    for arguments in [(False,), (True, True)]:
        with pytest.raises(om.RaceError):
            totals(np.ones((3, 2)), *arguments)
