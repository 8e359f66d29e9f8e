// What this process may use of the machine.
#pragma once

#include <cstdint>
#include <string>

namespace opsmith {

// The best instruction set that we generate code for: "x86-64" to "x86-64-v4", or "aarch64". Dot
// products of bytes add a suffix: "+avxvnni", "+avx512vnni" or "+dotprod".
std::string cpu_level();

bool can_run(const std::string &level);

// Of one core, or a cautious guess where the system does not say.
int64_t l2_bytes();

// The CPUs that the tightest cgroup quota pays for, rounded up; 0 if there is none.
// `root` is put before each path that is read.
int cgroup_cpus(const std::string &root = "");

// OPSMITH_NUM_THREADS, or else the CPUs that the affinity mask and the cgroup allow. This limits
// a borrowed team, whose owner has already read OMP_NUM_THREADS.
int allowed_threads();

// The size of our own pool: the same, but OMP_NUM_THREADS comes before the count of CPUs.
int configured_threads();

constexpr int kMaxThreads = 1024;

}  // namespace opsmith
