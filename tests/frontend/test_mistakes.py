import runpy
import textwrap
import traceback

import numpy as np
import pytest

import opsmith as om

PRELUDE = """\
import math
import numpy as np
import opsmith as om

TABLE, WEIGHTS = [1, 2], np.ones(3)

def forever(n):
    return forever(n + 1)

def doubling(n, depth):
    return n if depth == 0 else (lambda: 1)() + doubling(n, depth - 1) + doubling(n, depth - 1)

@om.op
def operator(x: om.Tensor, n: int):
    out = om.empty_like(x)
"""

# The line that ends in `#` is the one to blame.
MISTAKES = [
    ("try: #\n    pass\nexcept ValueError:\n    pass", "try is not part"),
    ("with x: #\n    pass", "with is not part"),
    ("import no_such_module #", "No module named"),
    ("global TABLE #", "global is not part"),
    ("class A: #\n    pass", "class is not part"),
    ("del out[0] #", "del takes only names"),
    ("match n: #\n    case 1:\n        pass", "match is not part"),
    ("a = n and (b := 1) #", ":= cannot be in"),
    ("a = {1: 2} #", "a dict is not part"),
    ("a = {k for k in (1, 2)} #", "a set is not part"),
    ("yield x #", "yield is not part"),
    ("async def f(): #\n    pass", "is not part"),
    ("print(n) #", "OPSMITH_INTERPRET"),
    ("a = open('f') #", "open cannot be called"),
    ("out[0] = math.ulp(x[0]) #", "ulp cannot be called"),
    ("a = x.shap #", "Did you mean `shape`"),
    ("a = om.expp(1.0) #", "Did you mean `exp"),
    ("out[0] = ot[0] #", "Did you mean `out`"),
    ("a = list(x) #", "length must be known at compile time"),
    ("a = sum([x[k] for k in range(n)]) #", "give a generator straight to om.sum"),
    ("a = max((v for v in x), default=0) #", "takes no keywords"),
    ("a = round(x[0], 2) #", "round takes no digits"),
    ("a = x(0) #", "a tensor cannot be called"),
    ("a = np.fft.fft(x) #", "np.fft.fft does not work"),
    ("a = np.random.rand() #", "use om.random_bits"),
    ("a = '{0.q}'.format(1) #", "fails while compiling, with AttributeError"),
    ("assert n, '{v}'.format(v=x[0]) #", "format cannot be called"),
    ("a = x[0] if n else None #", "float32 on one path, and on another None"),
    ("for i in om.foreach(x.shape):\n    out[i] = i == 0 #", "a tuple with a number"),
    ("for i in om.foreach(x.shape):\n    out[i] = x[i - 1] #", "a tuple with a number"),
    ("for i in om.foreach(n, n): #\n    pass", "takes one shape"),
    ("if range(n): #\n    pass", "must be known at compile time"),
    ("if x: #\n    pass", "not true or false"),
    ("out[0] = TABLE[0] #", "`TABLE` is a list that can change"),
    ("out[0] = WEIGHTS[0] #", "`WEIGHTS` is a.* that can change"),
    ("a = [1]\na.sort() #", "no attribute `sort`"),
    ("x[0] = 1 #", "x is read-only"),
    ("out[0, 0] = 1 #", "rank 1, but this gives it 2"),
    ("out[n / 2] = 1 #", "Convert it with int"),
    ("a, b = x.shape #", "cannot unpack 1 values"),
    ("out[0] = 1j #", "would lose information"),
    ("om.empty(1, om.int32)[0] = x[0] #", r"cast it: om.int32"),
    ("a = om.int32(n) + 2**40 #", "does not fit in int32"),
    ("a = x[0] * 1e39 #", "does not fit in float32"),
    ("a = om.uint64(n) + om.int32(n) #", "no integer type holds both"),
    ("a = x[0] & 1 #", "takes integers"),
    ("a = x[0] if n else om.float64(1) #", "float32 on one path and float64 on another"),
    ("if n:\n    a = 1\nout[0] = a #", "not assigned on every path"),
    ("total = 0.0\nfor i in om.foreach(n):\n    total = x[i] #", r"write total \+= v"),
    ("for i in om.foreach(n):\n    a = i\nout[0] = a #", "private to the iterations"),
    ("for i in om.foreach(n):\n    break #", "cannot break out of a foreach"),
    ("for i in om.foreach(n):\n    return out #", "cannot return from inside a foreach"),
    ("if x[0] > 0:\n    a = om.empty(3, x.dtype) #", "whether this tensor is allocated"),
    ("a = om.local(n, x.dtype) #", "must be known at compile time"),
    ("a = om.local(10**6, x.dtype) #", "om.local cannot hold"),
    ("a = om.static(int(x[0])) #", "cannot depend on tensor data"),
    ("a = om.sum(n) #", "takes one generator"),
    ("om.atomic_add(om.empty(1, om.int8), 0, 1) #", "does not work on int8"),
    ("return 'n' #", "returns tensors, numbers or None"),
    ("return operator(x, n) #", "cannot recurse"),
    ("a = [k for k in range(10**12)] #", "unroll past the limit of 1024"),
    ("a = (0,) * 10**12 #", "unroll past the limit of 1024"),
    ("a = 10**10**10 #", "does not fit in any dtype"),
    ("a = [[[k for k in range(999)] for _ in range(999)] for _ in range(999)] #", "too large"),
]


def mistake_in(folder, body):
    path = folder / "kernel.py"
    path.write_text(PRELUDE + textwrap.indent(body, "    ") + "\n")
    with pytest.raises(om.CompileError) as caught:
        runpy.run_path(str(path))["operator"](np.ones(3, np.float32), 2)
    return path, caught.value


@pytest.mark.parametrize("interpreted", ["0", "1"])
@pytest.mark.parametrize(("body", "message"), MISTAKES, ids=[body[:30] for body, _ in MISTAKES])
def test_a_mistake_gives_its_line_and_cause(tmp_path, monkeypatch, body, message, interpreted):
    monkeypatch.setenv("OPSMITH_INTERPRET", interpreted * ("print" not in body))
    path, error = mistake_in(tmp_path, body)
    blamed = next(
        k for k, line in enumerate(path.read_text().splitlines(), 1) if line.endswith("#")
    )
    assert str(error).startswith(f"{path}:{blamed}: ")
    assert pytest.ExceptionInfo.from_exception(error).match(message)


def test_a_misspelling_is_a_short_message_without_our_frames(tmp_path):
    path, error = mistake_in(tmp_path, "résumé = 1\nout[0] = résumé + résumè")
    assert str(error).splitlines() == [
        f"{path}:17: `résumè` is not defined",
        "    out[0] = résumé + résumè",
        "                      ^^^^^^",
        "Did you mean `résumé`?",
    ]
    assert [frame.filename for frame in traceback.extract_tb(error.__traceback__)] == [__file__]
    assert error.__context__ is None


@pytest.mark.parametrize("call", ["forever(n)", "doubling(n, 30)"])
def test_recursion_in_a_helper_shows_the_call(tmp_path, call):
    path, error = mistake_in(tmp_path, f"out[0] = {call}")
    assert "cannot recurse" in str(error) and f"called from {path}:16, in operator" in str(error)


def takes_out(out: om.Tensor):
    return out


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda *x: x, r"cannot take \*args"),
        (takes_out, "`out` is a reserved keyword"),
    ],
)
def test_bad_declarations(function, message):
    with pytest.raises(om.CompileError, match=message):
        om.op(function)(np.ones(1))
