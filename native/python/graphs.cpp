// Loads the records of src/opsmith/graph/schedule.py.
#include "graphs.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "errors.h"
#include "graph/graph.h"
#include "variant.h"

namespace opsmith::python {
namespace {

GraphTensor tensor_of(nb::handle record) {
  GraphTensor tensor{GraphTensor::Home(field<int>(record, "home")), field<int>(record, "position"),
                     field<int>(record, "dtype"), field<std::vector<int64_t>>(record, "sizes"),
                     nullptr};
  if (Storage *storage = storage_of(nb::object(record.attr("constant")).ptr())) {
    tensor.constant = {storage->memory, storage->memory->data()};
  }
  return tensor;
}

GraphStep step_of(nb::handle record) {
  const Variant &variant = field<const Variant &>(record, "variant");
  GraphStep step{variant.op.get(),
                 field<std::vector<int>>(record, "inputs"),
                 field<std::vector<int>>(record, "outputs"),
                 field<std::vector<bool>>(record, "writes"),
                 {},
                 field<int>(record, "first_check"),
                 variant.is_foreign,
                 field<std::string>(record, "origin")};
  for (auto [kind, value] : field<std::vector<std::pair<int, int64_t>>>(record, "scalars")) {
    step.scalars.push_back({GraphScalar::Kind(kind), value});
  }
  return step;
}

void load_graph(Variant &variant, nb::handle schedule) {
  Graph graph{field<std::string>(schedule, "name"),
              {},
              {},
              field<int>(schedule, "input_count"),
              field<int>(schedule, "output_count"),
              field<int>(schedule, "scalar_count"),
              static_cast<int>(field<nb::dict>(schedule, "symbols").size()),
              field<decltype(graph.fixed_scalars)>(schedule, "fixed_scalars")};
  for (nb::handle record : schedule.attr("tensors")) graph.tensors.push_back(tensor_of(record));
  for (nb::handle record : schedule.attr("steps")) graph.steps.push_back(step_of(record));
  variant.op.reset(make_graph_operator(std::move(graph)));
}

using Sizes = std::vector<int64_t>;

nb::list plan_memory(nb::handle loaded, std::vector<std::tuple<int32_t, Sizes, Sizes>> tensors,
                     Sizes words) {
  std::vector<opsmith_layout> layouts;
  for (const auto &[dtype, shape, strides] : tensors) {
    layouts.push_back({dtype, static_cast<int32_t>(shape.size()), shape.data(), strides.data()});
  }
  std::vector<opsmith_scalar> scalars;
  for (int64_t word : words) scalars.push_back({word});
  opsmith_plan_args args{OPSMITH_INIT(opsmith_plan_args),
                         static_cast<int32_t>(layouts.size()),
                         static_cast<int32_t>(scalars.size()),
                         layouts.data(),
                         scalars.data(),
                         0,
                         nullptr,
                         {}};
  opsmith_operator *op = nb::cast<Variant &>(loaded).op.get();
  opsmith_executor *executor;
  BlankError error;
  if (auto status = op->plan(op, &args, &executor, &error)) {
    raise(loaded, status, error);
    throw nb::python_error();
  }
  std::unique_ptr<opsmith_executor, Release> owned(executor);
  nb::list found;
  for (const auto &[bytes, first, last, offset] : reservations_of(*executor)) {
    found.append(nb::make_tuple(offset, bytes, first, last));
  }
  return found;
}

}  // namespace

void define_graphs(nb::module_ &m) {
  m.def("load_graph", load_graph);
  m.def("plan_memory", plan_memory);
}

}  // namespace opsmith::python
