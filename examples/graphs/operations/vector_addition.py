import opsmith as om

BLOCK_SIZE = 256


@om.kernel
def add_on_gpu(total: om.MutableTensor, lhs: om.Tensor, rhs: om.Tensor):
    i = om.block_idx.x * om.block_dim.x + om.thread_idx.x
    if i < total.size:
        total[i] = lhs[i] + rhs[i]


@om.op
def vector_addition(lhs: om.Tensor, rhs: om.Tensor):
    assert lhs.shape == rhs.shape, f"cannot add shapes {lhs.shape} and {rhs.shape}"
    total = om.empty_like(lhs)
    if om.target == "gpu":
        add_on_gpu[om.ceildiv(total.size, BLOCK_SIZE), BLOCK_SIZE](total, lhs, rhs)
    else:
        for i in om.foreach(total.size):
            total[i] = lhs[i] + rhs[i]
    return total
