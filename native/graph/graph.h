// A compiled graph behind the two-stage interface: other operators, run one after another.
// src/opsmith/graph/schedule.py describes it.
#pragma once

#include <opsmith/opsmith.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "memory_plan.h"

namespace opsmith {

// The check that fails when a step gives a tensor of another type than the graph has for it. It
// reports the tensor, and then the dtype and the sizes that it got.
constexpr int kOtherType = -2;

struct GraphTensor {
  enum Home { kInput, kConstant, kOutput, kTemporary };

  Home home;
  int position;  // among the inputs or the outputs
  int32_t dtype;
  std::vector<int64_t> sizes;      // ~k stands for symbol k
  std::shared_ptr<void> constant;  // its address, which keeps it alive
};

struct GraphScalar {
  enum Kind { kWord, kInput, kInputAsReal, kSymbol };

  Kind kind;
  int64_t value;  // the word, or which input word or symbol
};

struct GraphStep {
  opsmith_operator *op;  // borrowed, and needed only by plan
  std::vector<int> inputs;
  std::vector<int> outputs;  // -1 for one that is among its inputs
  std::vector<bool> writes;  // for each input
  std::vector<GraphScalar> scalars;
  int first_check;  // its checks are numbered from this
  bool is_foreign;
  std::string origin;  // a line for its messages
};

struct Graph {
  std::string name;
  std::vector<GraphTensor> tensors;  // the inputs come first
  std::vector<GraphStep> steps;
  int input_count, output_count, scalar_count, symbol_count;
  std::vector<std::pair<int, int64_t>> fixed_scalars;  // the input words that it is compiled for
};

// Inputs of other sizes than the graph's fail the check kRespecialise. Outputs are contiguous.
opsmith_operator *make_graph_operator(Graph graph);

// The place of each tensor, and then of each step's own workspace, for one of its executors.
const std::vector<Reservation> &reservations_of(const opsmith_executor &executor);

}  // namespace opsmith
