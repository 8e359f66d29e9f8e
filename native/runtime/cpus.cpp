#include "cpus.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace opsmith {

#if defined(__x86_64__)
#define HAS __builtin_cpu_supports

static std::string base_level() {
  unsigned a, b, basic = 0, extended = 0, d;
  __get_cpuid(1, &a, &b, &basic, &d);
  __get_cpuid(0x80000001, &a, &b, &extended, &d);
  if (!(HAS("sse4.2") && HAS("ssse3") && HAS("popcnt"))) return "x86-64";
  bool others = (basic & bit_F16C) && (basic & bit_MOVBE) && (extended & bit_LZCNT);
  if (!(HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2") && others)) return "x86-64-v2";
  bool wide = HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq");
  return wide && HAS("avx512vl") ? "x86-64-v4" : "x86-64-v3";
}

static std::string feature_at(const std::string &base) {
  constexpr unsigned kAvxVnni = 1 << 4;  // Older compilers have no name for it.
  unsigned a = 0, b, c, d;
  __get_cpuid_count(7, 1, &a, &b, &c, &d);
  if (base == "x86-64-v3" && (a & kAvxVnni)) return "+avxvnni";
  return base == "x86-64-v4" && HAS("avx512vnni") ? "+avx512vnni" : "";
}

#undef HAS
#elif defined(__aarch64__)
static std::string base_level() { return "aarch64"; }

static std::string feature_at(const std::string &) {
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? "+dotprod" : "";
}
#else
#error "Opsmith runs on x86-64 and AArch64"
#endif

std::string cpu_level() { return base_level() + feature_at(base_level()); }

// Each x86 level includes those whose names sort before it.
bool can_run(const std::string &level) {
  std::string base = level.substr(0, level.find('+'));
  return base <= base_level() && (level == base || level == base + feature_at(base));
}

int64_t l2_bytes() {
  static const long reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return reported > 0 ? reported : 512 << 10;
}

static int quota_in(const std::string &folder) {
  long long quota = 0, period = 0;  // "max", for no quota, reads as 0
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return 0;
  return static_cast<int>(std::min<long long>((quota - 1) / period + 1, kMaxThreads));
}

int cgroup_cpus(const std::string &root) {
  int least = 0;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // id:controllers:path
    size_t first = line.find(':'), second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    // Every ancestor's quota applies too, and a container may see only the mount's root.
    std::string mount = root + "/sys/fs/cgroup" + (controllers.empty() ? "" : "/cpu");
    for (std::string path = line.substr(second + 1);; path.erase(path.rfind('/'))) {
      int cpus = quota_in(mount + path);
      if (cpus && (!least || cpus < least)) least = cpus;
      if (path.find('/') == std::string::npos) break;
    }
  }
  return least;
}

// Zero if it is not set to a number. OpenMP allows a list, whose first item is the outermost
// level's.
static int threads_set_by(const char *variable) {
  const char *setting = std::getenv(variable);
  return setting ? std::clamp<long>(std::strtol(setting, nullptr, 10), 0, kMaxThreads) : 0;
}

int configured_threads() {
  int for_openmp = threads_set_by("OMP_NUM_THREADS");
  return for_openmp && !threads_set_by("OPSMITH_NUM_THREADS") ? for_openmp : allowed_threads();
}

int allowed_threads() {
  if (int asked = threads_set_by("OPSMITH_NUM_THREADS")) return asked;
  cpu_set_t sets[8];  // room for 8192 CPUs
  int cpus = sched_getaffinity(0, sizeof sets, sets) ? 1 : CPU_COUNT_S(sizeof sets, sets);
  int quota = cgroup_cpus();
  return std::clamp(quota ? std::min(cpus, quota) : cpus, 1, kMaxThreads);
}

}  // namespace opsmith
