// What a host tensor holds during a run.
#pragma once

#include "runtime/element.h"
#include "runtime/step.h"

namespace knapper {

// Row-major values. Copies share them, so nobody writes to one that has been handed on.
struct HostValue {
  HostValue() = default;
  HostValue(Element element, Dims shape);  // not yet filled
  HostValue(Element element, Dims shape, const void* values);

  int64_t count() const;
  int64_t size() const { return count() * about(element).size; }
  Byte* data() const { return static_cast<Byte*>(storage.get()); }
  View view() const { return view_of(data(), plain(*about(element).kernel_type), shape); }

  Element element = Element::other;
  Dims shape;
  std::shared_ptr<void> storage;  // for `other`, an OrtValue
};

// As count_of, but a size may be 0.
int64_t host_count(const Dims& shape);
std::string shape_text(const Dims& shape);

// Rounds to a real type. For any other, gives nothing unless each value fits exactly.
std::optional<HostValue> converted(const HostValue& source, Element element, const Kernels& kernels,
                                   const Workspace& workspace);

// `source` has its final shape, but its values are stored with `axis` innermost.
HostValue from_channels_last(const HostValue& source, int axis);

// (value - mean) / std in place, for float32 or float64. There is one mean, or one along `axis`.
void normalize(HostValue& value, int axis, const std::vector<float>& mean,
               const std::vector<float>& std);

}  // namespace knapper
