// MindSpore's names for dtypes.
#pragma once

#include <opsmith/extension.h>

namespace mindspore {

enum TypeId : int {
  kTypeUnknown = 0,
  kNumberTypeBegin = 29,
  kNumberTypeBool,
  kNumberTypeInt,
  kNumberTypeInt8,
  kNumberTypeInt16,
  kNumberTypeInt32,
  kNumberTypeInt64,
  kNumberTypeUInt,
  kNumberTypeUInt8,
  kNumberTypeUInt16,
  kNumberTypeUInt32,
  kNumberTypeUInt64,
  kNumberTypeFloat,
  kNumberTypeFloat16,
  kNumberTypeFloat32,
  kNumberTypeFloat64,
  kNumberTypeBFloat16,
  kNumberTypeDouble,
  kNumberTypeComplex,
  kNumberTypeComplex64,
  kNumberTypeComplex128,
  kNumberTypeInt4,
  kNumberTypeGLUInt,
  kNumberTypeEnd
};

}  // namespace mindspore

namespace ms {

using mindspore::TypeId;

namespace detail {

// In the order of opsmith::DType.
inline constexpr TypeId kTypeIds[] = {
    TypeId::kNumberTypeBool,    TypeId::kNumberTypeInt8,      TypeId::kNumberTypeInt16,
    TypeId::kNumberTypeInt32,   TypeId::kNumberTypeInt64,     TypeId::kNumberTypeUInt8,
    TypeId::kNumberTypeUInt16,  TypeId::kNumberTypeUInt32,    TypeId::kNumberTypeUInt64,
    TypeId::kNumberTypeFloat16, TypeId::kNumberTypeBFloat16,  TypeId::kNumberTypeFloat32,
    TypeId::kNumberTypeFloat64, TypeId::kNumberTypeComplex64, TypeId::kNumberTypeComplex128};

inline TypeId type_id(opsmith::DType dtype) { return kTypeIds[static_cast<int>(dtype)]; }

inline opsmith::DType dtype(TypeId id) {
  if (id == TypeId::kNumberTypeInt) return opsmith::DType::Int32;
  if (id == TypeId::kNumberTypeUInt) return opsmith::DType::UInt32;
  if (id == TypeId::kNumberTypeFloat) return opsmith::DType::Float32;
  if (id == TypeId::kNumberTypeDouble) return opsmith::DType::Float64;
  for (const TypeId &known : kTypeIds) {
    if (known == id) return opsmith::DType(&known - kTypeIds);
  }
  opsmith::detail::fail(OPSMITH_BAD_TYPE, "Opsmith has no dtype for TypeId %d", id);
}

}  // namespace detail
}  // namespace ms

template <>
struct opsmith::detail::Codec<ms::TypeId> {
  static constexpr char letter = 'D';
  static ms::TypeId read(Reader &reader) { return ms::detail::type_id(Codec<DType>::read(reader)); }
  static void write(Writer &writer, ms::TypeId id) {
    Codec<DType>::write(writer, ms::detail::dtype(id));
  }
};
