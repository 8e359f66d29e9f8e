// The graph operator and its memory plan.
#include "graph/graph.h"

#include <random>

#include "check.h"
#include "runtime/kernel.h"
#include "runtime/status.h"

using namespace opsmith;

namespace {

void blocks_that_live_together_never_overlap() {
  std::mt19937 random(0);
  for (int round = 0; round < 200; ++round) {
    std::vector<Reservation> blocks(30);
    for (Reservation &block : blocks) {
      block.bytes = random() % 1000;
      block.first = random() % 20;
      block.last = block.first + random() % (20 - block.first) / 2;
    }
    uint64_t total = place(blocks, 20);
    for (const Reservation &a : blocks) {
      CHECK(a.offset % OPSMITH_ALIGNMENT == 0 && a.offset + a.bytes <= total);
      for (const Reservation &b : blocks) {
        bool meet = &a != &b && a.first <= b.last && b.first <= a.last && a.bytes && b.bytes;
        CHECK(!meet || a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset);
      }
    }
  }
}

// Adds its scalar to a vector of int64.
opsmith_operator *make_adder() {
  Kernel kernel{"add", {{OPSMITH_INT64, 1, false}}, {{OPSMITH_INT64, 1, false}}, 1, 0, {}, {}, {},
                {}};
  kernel.plan = [](KernelContext *, const int64_t *parameters, int64_t *sizes, int64_t *bytes) {
    return *bytes = 8 * (*sizes = parameters[0]), 0;
  };
  kernel.launch = [](KernelContext *, const int64_t *parameters, void *const *buffers) {
    for (int64_t k = 0; k < parameters[0]; ++k) {
      static_cast<int64_t *>(buffers[1])[k] = static_cast<int64_t *>(buffers[0])[k] + parameters[2];
    }
    return 0;
  };
  return make_operator(kernel);
}

void threads_share_a_chain() {
  constexpr int kSteps = 9;
  std::unique_ptr<opsmith_operator, Release> adder(make_adder());
  Graph graph{"chain", {}, {}, 1, 1, 0, 1, {}};
  for (int k = 0; k <= kSteps; ++k) {
    auto home = !k           ? GraphTensor::kInput
                : k < kSteps ? GraphTensor::kTemporary
                             : GraphTensor::kOutput;
    graph.tensors.push_back({home, 0, OPSMITH_INT64, {~0}, nullptr});
    if (!k) continue;
    graph.steps.push_back(
        {adder.get(), {k - 1}, {k}, {false}, {{GraphScalar::kSymbol, 0}}, 0, false, ""});
  }
  std::unique_ptr<opsmith_operator, Release> chain(make_graph_operator(graph));
  on_threads(4, [&](int thread) {
    for (int64_t round = 0, stride = 1; round < 300; ++round) {
      int64_t size = 8 * (1 + (round + thread) % 80);  // more than the cache holds
      opsmith_layout layout{OPSMITH_INT64, 1, &size, &stride};
      opsmith_plan_args args{
          OPSMITH_INIT(opsmith_plan_args), 1, 0, &layout, nullptr, 0, nullptr, {}};
      opsmith_executor *executor;
      BlankError error;
      CHECK(!chain->plan(chain.get(), &args, &executor, &error));
      CHECK(executor->workspace_size == static_cast<uint64_t>(2 * 8 * size));
      std::vector<int64_t> x(size, round), y(size), workspace(2 * size);
      void *in = x.data(), *out = y.data();
      opsmith_launch_args launch{
          OPSMITH_INIT(opsmith_launch_args), &in, &out, nullptr, workspace.data(), nullptr, {}, {}};
      CHECK(!executor->launch(executor, &launch, &error));
      CHECK(y == std::vector<int64_t>(size, round + kSteps * size));
      executor->release(executor);
    }
  });
}

}  // namespace

void test_graphs() {
  blocks_that_live_together_never_overlap();
  threads_share_a_chain();
}
