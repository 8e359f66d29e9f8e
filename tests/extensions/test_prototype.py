import pytest
from support import prototypes

import opsmith as om

END = "uint64_t *workspaceSize, aclOpExecutor **executor);"


def test_random_and_mangled_prototypes():
    for seed in range(2000):
        prototypes.check(seed)


REFUSED = {
    "no function whose name ends in GetWorkspaceSize": "aclnnStatus aclnnAdd(void *workspace);",
    "give one: aGet.*, bGet": f"aGetWorkspaceSize({END} bGetWorkspaceSize({END}",
    "must end in `uint64_t": "aGetWorkspaceSize(const aclTensor *x);",
    "is not closed": "aGetWorkspaceSize(const aclTensor *x, /* " + END,
    "`mode` has type `MyEnum`.*write int32_t": f"aGetWorkspaceSize(MyEnum mode, {END}",
    r"`1` has type `int64_t\*`": f"aGetWorkspaceSize(int64_t *, {END}",
    "cannot read the parameter `aclTensor & x`": f"aGetWorkspaceSize(aclTensor &x, {END}",
    "cannot hold parentheses": "aGetWorkspaceSize" + "(" * 100_000,
    "have 'x' twice": f"aGetWorkspaceSize(bool x, bool x, {END}",
    "would write nothing": f"aGetWorkspaceSize(const aclTensor *x, {END}",
    "over 62 parameters": f"aGetWorkspaceSize({'bool, ' * 63}{END}",
    "over 1048576 characters": " " * (1 << 21),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_refused(message):
    with pytest.raises(ValueError, match=message):
        om.aclnn.bind(REFUSED[message])
