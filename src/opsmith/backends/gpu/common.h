// For numbers that are not negative. Dividing 64 bits is several times slower than 32.
FUNCTION i64 divide(i64 a, i64 b) {
  return a < b ? 0 : a >> 32 ? a / b : (i64)((u32)a / (u32)b);
}

FUNCTION u64 power(u64 base, u64 exponent) {
  u64 product = 1;
  for (; exponent; exponent >>= 1, base *= base) product *= exponent & 1 ? base : 1;
  return product;
}

// Marks a kernel as failed. The first thread of the launch to fail gets true, and reports.
FUNCTION bool is_first_to_fail(GLOBAL u64 *state, int flag, u32 check) {
  SWAP_IF_32((GLOBAL u32 *)(state + flag), 0u, 1u);
  return SWAP_IF_32((GLOBAL u32 *)state, 0u, check + 1) == 0;
}
