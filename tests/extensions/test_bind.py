import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.extensions import SOURCES, bound, bound_add

import opsmith as om

X = np.arange(12.0).reshape(3, 4)
SOFTMAX = "const aclTensor *self, int64_t dim, aclTensor *out"
LAYER_NORM = """const aclTensor *input, const aclIntArray *shape, const aclTensor *weightOptional,
    const aclTensor *biasOptional, double eps, aclTensor *out, aclTensor *meanOutOptional,
    aclTensor *rstdOutOptional"""


def test_it_is_an_operator_like_any_other():
    add = bound_add()
    assert (add.name, str(inspect.signature(add))) == ("aclnnAdd", "(x, y, alpha)")
    assert add.infer(om.TensorType(om.int8, (9,)), X, 1) == [om.TensorType(om.int8, (9,))]
    om.testing.check_op(add, lambda x, y, alpha: x + alpha * y, X, X, 2)
    x = np.arange(5.0)
    assert add(x[:-1], x[:-1], 1, out=x[1:]).tolist() == [0, 2, 4, 6]


def test_a_rule_is_asked_once_for_the_same_types_and_values():
    asked = []
    softmax = bound("aclnnSoftmax", SOFTMAX, out=lambda **all: asked.append(all) or all["self"])
    for x, dim in [(X, 0), (X + 1, 0), (X, 1), (X[:2], 1), (X[::2], 1)]:
        assert_allclose(softmax(x, dim), np.exp(x) / np.exp(x).sum(dim, keepdims=True))
    assert [(given["self"].shape, given["dim"]) for given in asked] == [
        ((3, 4), 0),
        ((3, 4), 1),
        ((2, 4), 1),
    ]


def test_optional_outputs_and_outputs_that_are_not_last():
    def mean(input, eps):
        return om.TensorType(input.dtype, (3, 1)) if eps else None

    norm = bound("aclnnLayerNorm", LAYER_NORM, meanOutOptional=mean, out=lambda input: input)
    out, means = norm(X, [4], eps=1.0)
    assert_allclose(out, (X - means) / np.sqrt(X.var(1, keepdims=True) + 1))
    assert_array_equal(means, X.mean(1, keepdims=True))
    assert len(norm(X, [4], eps=0.0)) == 1
    matmul = bound(
        "aclnnMatmul",
        "const aclTensor *a, const aclTensor *b, aclTensor *out, int8_t cubeMathType",
        out=lambda a, b: om.TensorType(a.dtype, (a.shape[0], b.shape[1])),
    )
    assert_array_equal(matmul(X, X.T, 0), X @ X.T)


def test_every_kind_of_parameter(vendor):
    seen = {}
    describe = bound(
        "aclnnDescribe",
        """const aclTensorList *tensors, const aclTensor *maybe, const aclScalar *scalar,
        const aclScalarList *scalars, const aclIntArray *integers, const aclFloatArray *floats,
        const aclBoolArray *flags, char *name, aclDataType dtype, int8_t small, float single,
        double wide, bool flag, aclTensor *out""",
        out=lambda **given: seen.update(given) or om.TensorType(om.uint8, (400,)),
    )
    rest = [True, [7, 0.5, 1j], [], [1.5, 2], [False], "", om.uint16, -1, 0.25, -0.0, False]
    text = describe([None, np.ones((1, 1, 1, 2), bool)], X[::-1], *rest).tobytes().rstrip(b"\0")
    assert text.decode().split(";") == [
        *[
            "null",
            "12/0[1 1 1 2][2 2 2 1]",
            "11/2[3 4][4 1]",
            "12[1]",
            "9[7]",
            "11[0.5]",
            "17[0 1]",
        ],
        *["[]", "[1.5 2]", "[0]", "", "[7 -1 0.25 -0 0]"],
    ]
    types = [None, om.TensorType(om.bool, (1, 1, 1, 2))], om.TensorType(om.float64, (3, 4))
    assert list(seen.values()) == [*types, *rest]


def test_more_arguments_than_registers(vendor):
    floats = ["float", "double"] * 5
    integers = "int8_t int32_t int64_t uint8_t int16_t bool int32_t int8_t int64_t".split()
    types = [type for pair in zip(floats, [*integers, ""], strict=True) for type in pair if type]
    parameters = f"aclTensor *out, {', '.join(types)}"
    many = bound("aclnnMany", parameters, out=lambda: om.TensorType(om.float64, (19,)))
    values = [
        0.5,
        -1,
        1.5,
        -2,
        2.5,
        -3,
        3.5,
        255,
        4.5,
        -5,
        5.5,
        True,
        6.5,
        -7,
        7.5,
        -8,
        8.5,
        9,
        9.5,
    ]
    assert many(*values).tolist() == values


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({}, ValueError, "writes `out`: give its rule"),
        ({"y": lambda self: self}, ValueError, "no tensor named 'y'; it has self, out"),
        ({"out": lambda x: x}, TypeError, "takes `x`, but it is given these by name: self, dim"),
        ({"out": 3}, TypeError, "outputs must be like"),
        ({"out": lambda self: self, "updates": "out"}, ValueError, "both"),
        ({"out": lambda self: self.shape}, TypeError, r"must give an om.TensorType, got \(3, 4\)"),
        ({"out": lambda self: None}, TypeError, "must give an om.TensorType, got None"),
        ({"out": lambda dim: 1 / dim}, ZeroDivisionError, "division"),
    ],
)
def test_bad_rules(options, kind, message):
    with pytest.raises(kind, match=message):
        bound("aclnnSoftmax", SOFTMAX, **options)(X, 0)


def test_a_const_output_needs_its_rule():
    parameters = "const aclTensor *x, const aclTensor *yOut, const aclTensor *rstdOut"
    with pytest.raises(ValueError, match="writes `rstdOut`"):
        bound("aclnnRmsNorm", parameters, yOut=lambda x: x)


def test_fork_and_exit_while_another_thread_compiles(script, run, tmp_path):
    program = script("""
        import os, threading, time
        from support.extensions import bound_add

        add, x = bound_add(), om.tensor([[1.0]])
        add(np.ones(1), np.ones(1), 1)
        y = add(x, x, 1, stream=om.Stream())
        if not os.fork():
            os._exit(int(y.numpy()[0, 0]))
        print(os.waitstatus_to_exitcode(os.wait()[1]))

        def compile_many():
            for rank in range(3, 17):
                add(np.ones([1] * rank), np.ones(1), 1)

        threading.Thread(target=compile_many, daemon=True).start()
        time.sleep(0.1)
    """)
    assert run(program, OPSMITH_CACHE_DIR=tmp_path, PYTHONPATH=SOURCES.parents[1]) == "2"
