import opsmith as om


def steps_to_escape(c, most):
    z = om.complex64(0)
    for step in range(most):
        if z.real * z.real + z.imag * z.imag > 4:
            return om.int32(step)
        z = z * z + c
    return most


@om.op
def mandelbrot(
    steps: om.MutableTensor,
    min_x: om.float32,
    min_y: om.float32,
    scale_x: om.float32,
    scale_y: om.float32,
    max_iterations: om.int32,
):
    """It takes no tensor: the size of `steps` comes from the node's out_types."""
    for row, col in om.foreach(steps.shape):
        c = om.complex64(min_x + col * scale_x, min_y + row * scale_y)
        steps[row, col] = steps_to_escape(c, max_iterations)
