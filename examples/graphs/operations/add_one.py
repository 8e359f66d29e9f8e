import opsmith as om


@om.op
def add_one(result: om.MutableTensor, x: om.Tensor):
    """The graph allocates `result`, from the node's out_types."""
    for i in om.foreach(result.shape):
        result[i] = x[i] + 1
