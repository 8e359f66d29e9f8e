"""Random prototypes. `python -m support.prototypes COUNT` checks that many."""

import random
import sys

from opsmith.extensions.prototype import parse_prototype

# Each type as it is written, and as the parser should give it.
TYPES = {
    "const aclTensor *": "aclTensor*",
    "aclTensor const * const": "aclTensor*",
    "struct aclTensorList * __restrict__": "aclTensorList*",
    "const aclScalar *": "aclScalar*",
    "const aclIntArray *": "aclIntArray*",
    "char *": "char*",
    "const aclDataType": "aclDataType",
    "std::int64_t": "int64_t",
    "unsigned long long": "unsigned long long",
    "bool": "bool",
    "double": "double",
}
NAMES = ["", "self", "x1", "keep_dim", "yOutOptional", "in", "constant"]
GAPS = [" ", " ", "\t", "\n", "\r\n", "\xa0", " \\\n", "/* a, b) */", " // fGetWorkspaceSize(\n"]
BEFORE = [
    "",
    "\ufeff",
    "ACLNN_API ",
    '__attribute__((visibility("default")))\n',
    '#ifdef __cplusplus\nextern "C" {\n#endif\n',
    "/**\n * @brief aclnnOtherGetWorkspaceSize(x) 的第一段接口\n */\n",
]
AFTER = ["", ";", " {\n  return 0;\n}", ";\naclnnStatus aclnnOp(void *w, uint64_t n);\n}"]
NOISE = [*'(),*;"#\\\0&[]<é', "/*", "//", "const", "GetWorkspaceSize(", "__attribute__", "\ud800"]


def check(seed):
    """A well-formed prototype reads exactly. A mangled one reads as something, or is refused."""
    chance = random.Random(seed)
    chosen = [(chance.choice([*TYPES]), chance.choice(NAMES)) for _ in range(chance.randrange(12))]
    declared = [f"{type} {name}" for type, name in chosen] + ["uint64_t * n", "aclOpExecutor * * e"]
    words = f"aclnnStatus aclnnOpGetWorkspaceSize ( {' , '.join(declared)} )".split()
    text = "".join(word + chance.choice(GAPS) for word in words)
    text = chance.choice(BEFORE) + text + chance.choice(AFTER)
    name, parameters = parse_prototype(text)
    assert name == "aclnnOp", text
    assert [(p.type, p.name) for p in parameters] == [(TYPES[t], n) for t, n in chosen], text

    for _ in range(chance.randrange(1, 4)):
        start = chance.randrange(len(text) + 1)
        end = start + chance.choice([0, 0, 1, 5, 1000])
        text = text[:start] + chance.choice([*NOISE, "", text[start:end] * 2]) + text[end:]
    try:
        name, parameters = parse_prototype(text)
    except ValueError as error:
        assert type(error) is ValueError and len(str(error)) < 1000, text
    else:
        assert all(p.letters and (not p.name or p.name.isidentifier()) for p in parameters), text


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        check(seed)
    print(f"{sys.argv[1]} prototypes passed.")
