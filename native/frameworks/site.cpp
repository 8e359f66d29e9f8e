#include "site.h"

#include <cstring>

#include "runtime/device.h"
#include "runtime/kernel.h"
#include "runtime/status.h"
#include "runtime/threads.h"

namespace opsmith {
namespace {

auto &sites = *new std::map<int64_t, Site>;

template <class T>
T first_of(const View &view) {
  return *reinterpret_cast<const T *>(view.data);
}

template <class From, class To>
bool convert(const char *from, const View &to, int64_t count) {
  bool fits = true;
  for (int64_t k = 0; k < count; ++k) {
    From value = reinterpret_cast<const From *>(from)[k];
    reinterpret_cast<To *>(to.data)[k] = static_cast<To>(value);
    fits &= std::is_floating_point_v<From> || static_cast<To>(value) == value;
  }
  return fits;
}

// Unless it is told otherwise, JAX has no 64-bit types.
int narrowed(int dtype) {
  bool is_wide = dtype == OPSMITH_INT64 || dtype == OPSMITH_UINT64 || dtype == OPSMITH_FLOAT64 ||
                 dtype == OPSMITH_COMPLEX128;
  return dtype - is_wide;
}

bool narrow(const char *from, const View &to) {
  int64_t count = element_count(to.layout) << (to.layout.dtype == OPSMITH_COMPLEX64);
  if (to.layout.dtype == OPSMITH_INT32) return convert<int64_t, int32_t>(from, to, count);
  if (to.layout.dtype == OPSMITH_UINT32) return convert<uint64_t, uint32_t>(from, to, count);
  return convert<double, float>(from, to, count);
}

// One launch.
class Item {
 public:
  Item(const Site &site, const std::vector<int64_t> &ticket) : site_(site) {
    for (size_t k = 1; k < ticket.size(); ++k) words_.push_back({ticket[k]});
  }

  void run(std::vector<View> operands, const std::vector<View> &results) {
    for (size_t k = 0; k < site_.given.size(); ++k) {
      take(site_.given[k], operands[site_.tensors.size() + k]);
    }
    operands.resize(site_.tensors.size());
    auto next = separate(operands, results);
    std::vector<opsmith_layout> layouts;
    std::vector<void *> addresses;
    for (const View &view : operands)
      layouts.push_back(view.layout), addresses.push_back(view.data);
    std::unique_ptr<opsmith_executor, Release> executor = plan(layouts);

    std::vector<std::pair<char *, View>> wide;
    for (int k = 0; k < executor->output_count; ++k) {
      addresses.push_back(nullptr);
      if (executor->same_as && executor->same_as[k] >= 0) continue;
      const opsmith_layout &wanted = executor->outputs[k];
      if (next == results.end() || !same_shape(wanted, next->layout)) throw other_results();
      addresses.back() = next->data;
      if (wanted.dtype != next->layout.dtype) {
        if (narrowed(wanted.dtype) != next->layout.dtype) throw other_results();
        addresses.back() = wide.emplace_back(scratch(byte_count(wanted)), *next).first;
      }
      ++next;
    }
    if (next != results.end()) throw other_results();
    opsmith_launch_args args{OPSMITH_INIT(opsmith_launch_args),
                             addresses.data(),
                             addresses.data() + operands.size(),
                             words_.data(),
                             executor->workspace_size ? scratch(executor->workspace_size) : nullptr,
                             nullptr,
                             {},
                             {}};
    require(executor->launch(executor.get(), &args, &error_));
    for (const auto &[from, to] : wide) {
      if (!narrow(from, to)) throw refusal("a result does not fit in 32 bits; set jax_enable_x64");
    }
    blocks_.clear();
  }

 private:
  void take(const Site::Given &given, const View &view) {
    int dtype = view.layout.dtype;
    opsmith_scalar &word = words_.at(given.word);
    if (dtype == OPSMITH_FLOAT32 || dtype == OPSMITH_FLOAT64) {
      word.real = dtype == OPSMITH_FLOAT32 ? first_of<float>(view) : first_of<double>(view);
      return;
    }
    __int128 value = dtype == OPSMITH_INT32    ? __int128{first_of<int32_t>(view)}
                     : dtype == OPSMITH_INT64  ? __int128{first_of<int64_t>(view)}
                     : dtype == OPSMITH_UINT32 ? __int128{first_of<uint32_t>(view)}
                                               : __int128{first_of<uint64_t>(view)};
    if (given.is_real) {
      word.real = static_cast<double>(value);
    } else if (value < given.lowest || value > given.highest) {
      throw refusal("a scalar argument does not fit in its parameter's type");
    } else {
      word.integer = static_cast<int64_t>(value);
    }
  }

  // An updated tensor is worked on in its result, which may be its own memory or another operand's.
  std::vector<View>::const_iterator separate(std::vector<View> &tensors,
                                             const std::vector<View> &results) {
    auto next = results.begin();
    for (size_t k = 0; k < tensors.size(); ++k) {
      View &own = tensors[k];
      const View *target = site_.tensors[k].is_updated ? &*next++ : nullptr;
      auto is_hazard = [&](const View &other) {
        return &other != target && own.may_overlap(other);
      };
      if (std::none_of(results.begin(), results.end(), is_hazard)) continue;
      size_t bytes = byte_count(own.layout);
      own.data = static_cast<char *>(std::memcpy(scratch(bytes), own.data, bytes));
    }
    next = results.begin();
    for (size_t k = 0; k < tensors.size(); ++k) {
      if (!site_.tensors[k].is_updated) continue;
      View &own = tensors[k];
      if (!same_shape(own.layout, next->layout)) throw other_results();
      size_t bytes = byte_count(own.layout);
      if (next->data != own.data && bytes) std::memcpy(next->data, own.data, bytes);
      own.data = next++->data;
    }
    return next;
  }

  std::unique_ptr<opsmith_executor, Release> plan(const std::vector<opsmith_layout> &layouts) {
    opsmith_plan_args args{OPSMITH_INIT(opsmith_plan_args),
                           static_cast<int32_t>(layouts.size()),
                           static_cast<int32_t>(words_.size()),
                           layouts.data(),
                           words_.data(),
                           0,
                           nullptr,
                           {}};
    opsmith_executor *planned;
    require(site_.op->plan(site_.op, &args, &planned, &error_));
    std::unique_ptr<opsmith_executor, Release> executor(planned);
    for (size_t k = 0; planned->access && k < layouts.size(); ++k) {
      if (planned->access[k] && !site_.tensors[k].is_updated) throw other_results();
    }
    return executor;
  }

  char *scratch(size_t bytes) { return blocks_.emplace_back(Device::host(), bytes).data(); }

  void require(opsmith_status status) const {
    if (status == OPSMITH_CHECK_FAILED && error_.check == kRespecialise) throw other_results();
    if (status) throw Refusal(status, site_.explain(status, error_));
  }

  Refusal refusal(const char *problem) const {
    return {OPSMITH_BAD_ARGUMENT, site_.op->name + std::string(": ") + problem};
  }

  Refusal other_results() const {
    return refusal("its plan depends on a scalar that was traced; make that argument static");
  }

  const Site &site_;
  std::vector<opsmith_scalar> words_;
  std::vector<Block> blocks_;
  BlankError error_;
};

const Site &site_for(int64_t number) {
  std::lock_guard lock(global_mutex<Site>());
  auto found = sites.find(number);
  if (found != sites.end()) return found->second;
  throw Refusal(OPSMITH_FAILED,
                "an Opsmith operator was traced in another process; trace it again");
}

// The part of a tensor for one place in the batch. An axis of size 1 serves every place.
View part_of(const View &view, int axes, const int64_t *batch, int64_t place) {
  const auto &[dtype, rank, shape, strides] = view.layout;
  int64_t offset = 0;
  for (int axis = axes; axis--; place /= batch[axis]) {
    offset += place % batch[axis] % shape[axis] * strides[axis];
  }
  return {{dtype, rank - axes, shape + axes, strides + axes},
          view.data + offset * opsmith_dtype_size(dtype)};
}

}  // namespace

void add_site(int64_t number, Site site) {
  std::lock_guard lock(global_mutex<Site>());
  sites.emplace(number, std::move(site));
}

void run_site(const std::vector<int64_t> &ticket, const std::vector<View> &operands,
              const std::vector<View> &results) {
  const Site &site = site_for(ticket.at(0));
  if (operands.size() != site.tensors.size() + site.given.size()) {
    throw Refusal(OPSMITH_FAILED,
                  "an Opsmith operator was given other operands than it was traced with");
  }
  ExactFloats exact;
  Item item(site, ticket);
  int axes = operands.empty() ? 0 : operands[0].layout.rank;
  axes -= site.tensors.empty() ? 0 : site.tensors[0].rank;
  if (!axes || results.empty()) return item.run(operands, results);
  const int64_t *batch = results[0].layout.shape;
  for (int64_t place = 0; place < element_count({0, axes, batch, nullptr}); ++place) {
    std::vector<View> parts[2];
    for (const View &view : operands) parts[0].push_back(part_of(view, axes, batch, place));
    for (const View &view : results) parts[1].push_back(part_of(view, axes, batch, place));
    item.run(parts[0], parts[1]);
  }
}

}  // namespace opsmith
