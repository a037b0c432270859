#include "runtime/segment.h"

#include "runtime/error.h"

namespace knapper {
namespace {

constexpr int kMaxCores = 16;

// Rockchip's runtime counts bytes in 32 bits.
View transferable(const Tensor& tensor) {
  require(count_of(tensor.shape) <= int64_t(UINT32_MAX / sizeof(float)),
          "a tensor is too large for the NPU");
  return tensor.in_arena();
}

}  // namespace

Segment::Segment(const Record& record, const std::vector<Tensor>& tensors,
                 int64_t model_layer_count)
    : first_layer(record.integer("first_layer", 0, model_layer_count - 1)),
      end_layer(first_layer + record.integer("layer_count", 1, model_layer_count - first_layer)),
      cores(int(record.integer("cores", 1, kMaxCores))),
      toolkit_version(record.text("toolkit_version")),
      data(record.bytes("data")) {
  // A size of 0 would make Rockchip's runtime read the bytes as a path.
  require(data.size > 0 && data.size <= UINT32_MAX, "a compiled segment is empty or too large");
  const int64_t last = int64_t(tensors.size()) - 1;
  const Dims sources = record.ints("inputs", 0, last);
  const Dims axes = record.ints("input_axes", -1, kMaxRank - 1, sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    const View view = transferable(tensors[sources[i]]);
    require(axes[i] < view.rank(), "a compiled segment names an axis that its input lacks");
    inputs.push_back(
        {sources[i], view, axes[i] < 0 ? Dims() : order_ending_with(view.rank(), int(axes[i]))});
  }
  for (int64_t index : record.ints("outputs", 0, last)) {
    outputs.push_back(transferable(tensors[index]));
  }
  require(!inputs.empty() && !outputs.empty(), "a compiled segment has no inputs or no outputs");
}

}  // namespace knapper
