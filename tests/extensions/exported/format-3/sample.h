/* Operators from `opsmith export`, for x86-64 (SSE2), in format 3.
 * Link sample.o with -lopsmith -lm, or else link libsample.so.
 *
 * Each function gives a new operator, or NULL if there is no memory. Its plan takes any of the
 * argument lists described above it. Any thread may use it; free it with its `release`.
 */
#ifndef OPSMITH_EXPORT_sample_H
#define OPSMITH_EXPORT_sample_H

#include "opsmith/opsmith.h"

#ifdef __cplusplus
extern "C" {
#endif

/*
 * total(float64[:, :])
 *   tensors[0]: `x`, float64, rank 2, contiguous
 *   outputs[0]: float64, rank 0, contiguous
 *
 * total(strided(float64[:]), float64[()])
 *   tensors[0]: `x`, float64, rank 1, any strides
 *   tensors[1]: `scale`, float64, rank 0, contiguous
 *   outputs[0]: float64, rank 0, contiguous
 */
opsmith_operator *sample_total(void);

/*
 * ramp(out=strided(complex64[:]))
 *   scalars[0].integer: `n`
 *   scalars[1].real: `step.real`
 *   scalars[2].real: `step.imag`
 *   outputs[0]: complex64, rank 1, any strides
 */
opsmith_operator *sample_ramp(void);

/*
 * scatter(float32[:], int32[:])
 *   tensors[0]: `into`, float32, rank 1, contiguous, written
 *   tensors[1]: `indices`, int32, rank 1, contiguous
 *   scalars[0].real: `value`
 */
opsmith_operator *sample_scatter(void);

/*
 * widths([int8[2], int8[:]])
 *   tensors[0]: `parts[0]`, int8, rank 1, contiguous
 *   tensors[1]: `parts[1]`, int8, rank 1, contiguous
 *   outputs[0]: int64, rank 0, contiguous
 *   outputs[1]: int8, rank 0, contiguous
 *
 * widths([int8[4], int8[:]])
 *   tensors[0]: `parts[0]`, int8, rank 1, contiguous
 *   tensors[1]: `parts[1]`, int8, rank 1, contiguous
 *   outputs[0]: int64, rank 0, contiguous
 *   outputs[1]: int8, rank 0, contiguous
 */
opsmith_operator *sample_widths(void);

/*
 * spin(int32[:])
 *   tensors[0]: `flag`, int32, rank 1, contiguous, written
 */
opsmith_operator *sample_spin(void);

/*
 * distinct(int32[:])
 *   tensors[0]: `x`, int32, rank 1, contiguous
 *   outputs[0]: int32, rank 1, contiguous, late
 */
opsmith_operator *sample_distinct(void);

#ifdef __cplusplus
}
#endif
#endif
