#include "runtime/host_value.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/elementwise.h"
#include "runtime/error.h"
#include "runtime/memory.h"

namespace knapper {
namespace {

// Calls body with a zero of the C++ type that stores `element`.
template <class Body>
bool with_type(Element element, Body body) {
  switch (element) {
    case Element::float32:
      return body(float());
    case Element::float64:
      return body(double());
    case Element::int8:
      return body(int8_t());
    case Element::int16:
      return body(int16_t());
    case Element::uint16:
      return body(uint16_t());
    case Element::int32:
      return body(int32_t());
    case Element::uint32:
      return body(uint32_t());
    case Element::int64:
      return body(int64_t());
    case Element::uint64:
      return body(uint64_t());
    default:
      return body(uint8_t());
  }
}

template <class To, class From>
bool fits(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (!Limits::is_integer) {
    return true;
  } else if constexpr (std::is_floating_point_v<From>) {
    const From end = From(Limits::max() / 2 + 1) * 2;
    return value >= From(Limits::min()) && value < end && value == std::trunc(value);
  } else {
    return From(To(value)) == value && (To(value) > 0) == (value > 0);
  }
}

int64_t count_after(const Dims& shape, int axis) {
  return host_count(Dims(shape.begin() + axis + 1, shape.end()));
}

template <class T>
void normalize_runs(T* values, int64_t count, int64_t run, const std::vector<float>& mean,
                    const std::vector<float>& std) {
  for (int64_t start = 0, channel = 0; start < count; start += run) {
    for (int64_t i = start; i < start + run; ++i) {
      values[i] = (values[i] - mean[channel]) / std[channel];
    }
    if (++channel == int64_t(mean.size())) channel = 0;
  }
}

}  // namespace

int64_t host_count(const Dims& shape) {
  return std::count(shape.begin(), shape.end(), 0) ? 0 : count_of(shape);
}

std::string shape_text(const Dims& shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : "x") + std::to_string(size);
  return text.empty() ? "()" : text;
}

HostValue::HostValue(Element type, Dims sizes) : element(type), shape(std::move(sizes)) {
  storage.reset(::operator new(size() + kOverRead), [](void* bytes) { ::operator delete(bytes); });
}

HostValue::HostValue(Element type, Dims sizes, const void* values)
    : HostValue(type, std::move(sizes)) {
  if (size()) std::memcpy(data(), values, size());
}

int64_t HostValue::count() const { return host_count(shape); }

std::optional<HostValue> converted(const HostValue& source, Element element, const Kernels& kernels,
                                   const Workspace& workspace) {
  if (source.element == element) return source;
  const int64_t count = source.count();
  if (!count) return HostValue(element, source.shape);
  const bool has_half = source.element == Element::float16 || element == Element::float16;
  if (has_half && source.element != Element::float32 && element != Element::float32) {
    return converted(*converted(source, Element::float32, kernels, workspace), element, kernels,
                     workspace);
  }
  const HostValue result(element, source.shape);
  if (has_half) {
    const auto flat = [&](const HostValue& value) {
      return view_of(value.data(), plain(*about(value.element).kernel_type), {count});
    };
    make_copy(kernels, flat(result), flat(source))(workspace);
    return result;
  }
  const bool exact = with_type(source.element, [&](auto from) {
    return with_type(element, [&](auto to) {
      using To = decltype(to);
      const auto* in = reinterpret_cast<const decltype(from)*>(source.data());
      auto* out = reinterpret_cast<To*>(result.data());
      for (int64_t i = 0; i < count; ++i) {
        if (!fits<To>(in[i])) return false;
        out[i] = To(in[i]);
      }
      return true;
    });
  });
  if (!exact) return std::nullopt;
  if (element == Element::boolean && *std::max_element(result.data(), result.data() + count) > 1) {
    return std::nullopt;
  }
  return result;
}

HostValue from_channels_last(const HostValue& source, int axis) {
  const HostValue result(source.element, source.shape);
  if (!source.count()) return result;
  const int64_t item = about(source.element).size;
  const int64_t channels = source.shape[axis], inner = count_after(source.shape, axis);
  Byte* out = result.data();
  for (int64_t start = 0, count = source.count(); start < count; start += channels * inner) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t i = 0; i < inner; ++i, out += item) {
        std::memcpy(out, source.data() + (start + i * channels + channel) * item, item);
      }
    }
  }
  return result;
}

void normalize(HostValue& value, int axis, const std::vector<float>& mean,
               const std::vector<float>& std) {
  const int64_t count = value.count();
  if (!count) return;
  const int64_t run = mean.size() == 1 ? count : count_after(value.shape, axis);
  if (value.element == Element::float64) {
    normalize_runs(reinterpret_cast<double*>(value.data()), count, run, mean, std);
  } else {
    normalize_runs(reinterpret_cast<float*>(value.data()), count, run, mean, std);
  }
}

}  // namespace knapper
