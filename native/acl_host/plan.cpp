#include "plan.h"

#include <atomic>
#include <cstring>

#include "runtime.h"
#include "runtime/device.h"
#include "runtime/layout.h"
#include "runtime/lru.h"
#include "runtime/small_vector.h"
#include "runtime/threads.h"

namespace opsmith::acl {
namespace {

constexpr size_t kRememberedSpecialisations = 1024;

std::atomic<const Provider *> provider{nullptr};

// Guarded by global_mutex<Specialisation>.
Lru<Specialisation> &specialisations() {
  static auto *known = new Lru<Specialisation>(kRememberedSpecialisations);
  return *known;
}

[[noreturn]] void refuse(const char *name, const std::string &problem) {
  throw Error{ACLNN_ERR_PARAM_INVALID, name + (" " + problem)};
}

bool is_row_major(aclFormat format) {
  constexpr aclFormat kPlain[] = {ACL_FORMAT_ND,    ACL_FORMAT_NC,   ACL_FORMAT_NCL,
                                  ACL_FORMAT_NCHW,  ACL_FORMAT_NHWC, ACL_FORMAT_HWCN,
                                  ACL_FORMAT_NCDHW, ACL_FORMAT_NDHWC};
  return std::count(std::begin(kPlain), std::end(kPlain), format);
}

// How many elements of its storage a tensor reaches, from its offset.
int64_t reach_of(const aclTensor &tensor, const char *name) {
  if (std::count(tensor.shape.begin(), tensor.shape.end(), 0)) return 0;
  double reach = 1, stored = 1;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    reach += static_cast<double>(tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  for (int64_t size : tensor.storage_shape) stored *= size;
  if (tensor.storage_shape.empty() || stored > OPSMITH_MAX_SIZE) stored = OPSMITH_MAX_SIZE;
  if (reach + tensor.offset > stored) refuse(name, "reaches past the end of its storage");
  return static_cast<int64_t>(reach);
}

}  // namespace

opsmith_layout Plan::Operand::layout() const {
  return {dtype, static_cast<int32_t>(shape.size()), shape.data(), strides.data()};
}

void Plan::add_operand(std::unique_ptr<Operand> operand, bool is_output) {
  auto &layouts = is_output ? request_.outputs : request_.inputs;
  if (!operand) return layouts.push_back(std::nullopt);
  layouts.push_back(operand->layout());
  if (is_output && may_overlap_itself(operand->layout())) refuse(operand->name, "overlaps itself");
  (is_output ? outputs_ : inputs_).push_back(std::move(operand));
}

Plan &Plan::add(const aclTensor *tensor, const char *name, bool is_output) {
  int place = static_cast<int>(places_.size());
  places_.push_back(
      {tensor, nullptr, parameter_count_++, 0, is_output, tensor ? tensor->address : nullptr});
  if (!tensor) return add_operand(nullptr, is_output), *this;
  int32_t dtype = dtype_of(tensor->dtype);
  if (!is_row_major(tensor->format)) refuse(name, "has a format that the host library lacks");
  if (checked_bytes(dtype, tensor->shape.size(), tensor->shape.data()) < 0) {
    refuse(name, "has more than 16 axes, or too many elements");
  }
  int64_t size = opsmith_dtype_size(dtype), bytes = reach_of(*tensor, name) * size;
  int64_t offset = bytes ? tensor->offset * size : 0;
  add_operand(std::make_unique<Operand>(
                  Operand{name, dtype, tensor->shape, tensor->strides, offset, bytes, place, {}}),
              is_output);
  return *this;
}

Plan &Plan::in_place() { return add_operand(std::make_unique<Operand>(*inputs_[0]), true), *this; }

Plan &Plan::inputs(const aclTensorList *list, const char *name) {
  size_t parameter = parameter_count_;
  for (size_t member = 0; member < required(list, name).size; ++member) {
    Place &place = input(list->items[member], "a tensor in the list").places_.back();
    place = {place.handle, list, parameter, member, false, place.address};
  }
  parameter_count_ = parameter + 1;
  return *this;
}

Plan &Plan::input(const aclScalar *scalar, const char *name) {
  int32_t dtype = dtype_of(required(scalar, name).dtype);
  add_operand(std::make_unique<Operand>(Operand{name, dtype, {}, {}, 0, 0, -1, *scalar}), false);
  return *this;
}

Plan &Plan::constant(int64_t value) { return request_.constants.push_back(value), *this; }

Plan &Plan::constants(const aclIntArray *values, const char *name) {
  for (size_t k = 0; k < required(values, name).size; ++k) constant(values->items[k]);
  return *this;
}

Plan &Plan::scalar(int64_t value) { return scalars_.push_back({value}), *this; }
Plan &Plan::scalar(double value) { return scalars_.emplace_back().real = value, *this; }

const Specialisation &Plan::specialise() {
  std::vector<int64_t> key{reinterpret_cast<intptr_t>(request_.name),
                           static_cast<int64_t>(request_.inputs.size())};
  for (const auto *layouts : {&request_.inputs, &request_.outputs}) {
    for (const auto &layout : *layouts) {
      key.push_back(layout ? layout_class(*layout, is_contiguous(*layout)) : -1);
    }
  }
  key.insert(key.end(), request_.constants.begin(), request_.constants.end());
  if (std::lock_guard lock(global_mutex<Specialisation>());
      Specialisation *known = specialisations().find(as_key(key))) {
    return code_ = *known;
  }
  if (!provider) {
    throw Error{ACLNN_ERR_INNER_FIND_KERNEL_ERROR,
                "the host library compiles its operators through Opsmith, in a Python process"};
  }
  BlankError error;
  if (opsmith_status status = provider.load()->specialise(request_, &code_, &error)) {
    throw Error{status == OPSMITH_BAD_ARGUMENT ? ACLNN_ERR_PARAM_INVALID : ACLNN_ERR_INNER,
                error.message};
  }
  std::vector<Specialisation> evicted;
  std::lock_guard lock(global_mutex<Specialisation>());
  evicted = specialisations().insert(as_key(key), code_);
  return code_;
}

void Plan::prepare() {
  opsmith_operator *op = specialise().op.get();
  std::vector<opsmith_layout> layouts;
  for (const auto *operands : {&inputs_, &outputs_}) {
    for (const auto &operand : *operands) layouts.push_back(operand->layout());
  }
  opsmith_plan_args args{OPSMITH_INIT(opsmith_plan_args),
                         static_cast<int32_t>(inputs_.size()),
                         static_cast<int32_t>(scalars_.size()),
                         layouts.data(),
                         scalars_.data(),
                         static_cast<int32_t>(outputs_.size()),
                         layouts.data() + inputs_.size(),
                         {}};
  BlankError error;
  opsmith_executor *planned;
  if (op->plan(op, &args, &planned, &error)) throw Error{ACLNN_ERR_PARAM_INVALID, error.message};
  executor_.reset(planned);
  for (int k = 0; k < planned->output_count; ++k) {
    if (same_shape(planned->outputs[k], args.outputs[k])) continue;
    refuse(outputs_[k]->name, "must have shape " + shape_text(planned->outputs[k]) + ", got " +
                                  shape_text(args.outputs[k]));
  }
}

void Plan::run(void *const *addresses, void *workspace, aclrtStream stream) const {
  SmallVector<View, 8> views;
  for (const auto *operands : {&inputs_, &outputs_}) {
    for (const auto &operand : *operands) {
      char *data = operand->value.bytes;
      if (operand->place >= 0) {
        char *storage = static_cast<char *>(addresses[operand->place]);
        if (operand->bytes) required(storage, "a tensor's address");
        data = reach(storage + operand->offset, operand->bytes, stream);
        int64_t alignment = std::min<int64_t>(opsmith_dtype_size(operand->dtype), 8);
        alignment = operand->dtype == OPSMITH_COMPLEX64 ? 4 : alignment;
        if (reinterpret_cast<uintptr_t>(data) & (alignment - 1))
          refuse(operand->name, "is misaligned");
      }
      views.push_back({operand->layout(), data});
    }
  }
  int input_count = static_cast<int>(inputs_.size()), count = static_cast<int>(views.size());
  std::vector<Block> copies;
  SmallVector<void *, 8> pointers;
  for (int k = 0; k < count; ++k) {
    pointers.push_back(views[k].data);
    for (int out = input_count; k < input_count && out < count; ++out) {
      if (!views[k].may_overlap(views[out])) continue;
      const auto &allowed = code_.in_place;
      if (views[k].is_same(views[out]) &&
          std::count(allowed.begin(), allowed.end(), std::pair(k, out))) {
        continue;
      }
      char *copy = copies.emplace_back(Device::host(), inputs_[k]->bytes).data();
      pointers.back() = std::memcpy(copy, views[k].data, inputs_[k]->bytes);
      break;
    }
  }
  opsmith_launch_args args{OPSMITH_INIT(opsmith_launch_args),
                           pointers.data(),
                           pointers.data() + input_count,
                           scalars_.data(),
                           reach(workspace, workspace_size(), stream),
                           nullptr,
                           provider.load()->checkpoint(),
                           {}};
  if (reinterpret_cast<uintptr_t>(args.workspace) % OPSMITH_ALIGNMENT) {
    args.workspace = copies.emplace_back(Device::host(), workspace_size()).data();
  }
  BlankError error;
  if (executor_->launch(executor_.get(), &args, &error)) {
    throw Error{ACLNN_ERR_RUNTIME_ERROR, error.message};
  }
}

}  // namespace opsmith::acl

void opsmith_acl_set_provider(const opsmith::acl::Provider *given) {
  opsmith::acl::provider = given;
}
