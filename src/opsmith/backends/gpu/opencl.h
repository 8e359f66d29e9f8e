#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
#ifdef cl_khr_int64_extended_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#endif

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef float f32;

#define KERNEL(threads) __kernel void
#define FUNCTION static inline
#define GLOBAL __global
#define SHARED __local
#define IN_SHARED __local
#define BUFFER(type, name) __global u8 *name##_start, i64 name##_offset
#define OPEN(type, name) __global type *name = (__global type *)(name##_start + name##_offset);

#define AXIS_x 0
#define AXIS_y 1
#define AXIS_z 2
#define THREAD(axis) ((i64)get_local_id(AXIS_##axis))
#define BLOCK(axis) ((i64)get_group_id(AXIS_##axis))
#define THREADS ((i64)get_local_size(0))
#define BLOCKS ((i64)get_num_groups(0))

#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
// Two boxes take turns, so that a quick thread's next vote cannot reach a slow one's count.
#define PREPARE_VOTES                                                \
  __local i32 votes[2];                                              \
  i32 box = 0;                                                       \
  if (!(THREAD(x) | THREAD(y) | THREAD(z))) votes[0] = votes[1] = 0; \
  BARRIER();
#define ANY_IN_BLOCK(condition) \
  (box ^= 1, (condition) ? atomic_or(votes + box, 1) : 0, BARRIER(), votes[box])

#define UNROLL
#define SELDOM _Pragma("unroll 1")
#define EACH_LANE(n) for (int lane = 0; lane < n; ++lane)
#define CAN_BE_WIDE(type, n, at) true
#if defined(__clang__) && (defined(__FMA__) || defined(__aarch64__))
// On a CPU, OpenCL's own functions may stay calls, and a loop that has one is not vectorised.
#define LOAD_WIDE(type, n, lanes, at) for (int k = 0; k < n; ++k) lanes[k] = (at)[k];
#define STORE_WIDE(type, n, lanes, at) for (int k = 0; k < n; ++k) (at)[k] = lanes[k];
#define MATHS_32(name) __builtin_##name##f
#define MATHS_64(name) __builtin_##name
#else
#define LOAD_WIDE(type, n, lanes, at) vstore##n(vload##n(0, at), 0, lanes);
#define STORE_WIDE(type, n, lanes, at) vstore##n(vload##n(0, lanes), 0, at);
#define MATHS_32(name) name
#define MATHS_64(name) name
#endif

#define ADD_32 atomic_add
#define MIN_32 atomic_min
#define MAX_32 atomic_max
#define SWAP_IF_32 atomic_cmpxchg
#define ADD_64 atom_add
#define MIN_64 atom_min
#define MAX_64 atom_max
#define SWAP_IF_64 atom_cmpxchg

#define F32_OF as_float
#define BITS_OF_F32 as_uint
#define F64_OF as_double
#define BITS_OF_F64 as_ulong
