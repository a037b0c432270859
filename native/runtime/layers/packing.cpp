#include "runtime/layers/packing.h"

#include <algorithm>
#include <cstring>

namespace knapper {
namespace {

constexpr int64_t kRowUnit = 24;               // whole tiles for every kernel
constexpr int64_t kMacsPerThread = 256 << 10;  // about two microseconds
constexpr int64_t kWideRowUnit = 6;            // if all panels are of full width
constexpr int kTasksPerThread = 4;

template <class Weight, int Depth, class Convert>
void scatter(Byte* to, int64_t pitch, const Byte* values, int64_t step, int64_t length,
             Convert convert) {
  int64_t k = 0;
  for (; k + Depth <= length; k += Depth, to += pitch) {
    Weight group[Depth];
    for (int d = 0; d < Depth; ++d) group[d] = convert(values + (k + d) * step);
    std::memcpy(to, group, sizeof group);
  }
  if (k == length) return;
  Weight group[Depth] = {};
  for (int d = 0; d < Depth && k + d < length; ++d) group[d] = convert(values + (k + d) * step);
  std::memcpy(to, group, sizeof group);
}

uint16_t half_at(const Byte* p) { return unaligned<uint16_t>(p); }

}  // namespace

PanelLayout::PanelLayout(const GemmKernel& kernel, int64_t channels, int64_t segments,
                         int64_t length)
    : kernel_(kernel),
      channels_(round_up(channels, kernel.lanes)),
      segments_(segments),
      length_(length),
      padded_(round_up(length, kernel.depth)),
      weight_size_(
          kernel.depth == 4                                                                  ? 1
          : kernel.format == WeightFormat::f32 || kernel.format == WeightFormat::centred_f32 ? 4
                                                                                             : 2) {}

int64_t PanelLayout::size() const { return offset_of(channels_); }

void PanelLayout::pack(Byte* panels, int64_t channel, int64_t segment, const Byte* values,
                       int64_t step, int32_t zero_point) const {
  const int64_t first = channel / kernel_.panel_width * kernel_.panel_width;
  const int64_t width = std::min<int64_t>(kernel_.panel_width, channels_ - first);
  Byte* to = panels + offset_of(first) +
             (segment * padded_ * width + (channel - first) * kernel_.depth) * weight_size_;
  const int64_t pitch = width * kernel_.depth * weight_size_;
  const auto centred = [=](const Byte* p) { return int16_t(int8_t(*p) - zero_point); };
  switch (kernel_.format) {
    case WeightFormat::i8:
      return scatter<Byte, 4>(to, pitch, values, step, length_, [](const Byte* p) { return *p; });
    case WeightFormat::offset_u8:
      return scatter<Byte, 4>(to, pitch, values, step, length_,
                              [](const Byte* p) { return Byte(*p ^ 0x80); });
    case WeightFormat::centred_i16:
      if (kernel_.depth == 2) return scatter<int16_t, 2>(to, pitch, values, step, length_, centred);
      return scatter<int16_t, 1>(to, pitch, values, step, length_, centred);
    case WeightFormat::centred_f32:
      return scatter<float, 1>(to, pitch, values, step, length_, [=](const Byte* p) {
        return float(unaligned<int16_t>(p) - zero_point);
      });
    case WeightFormat::f16:
      return scatter<uint16_t, 1>(to, pitch, values, step, length_, half_at);
    case WeightFormat::f32:
      return scatter<float, 1>(to, pitch, values, step, length_,
                               [](const Byte* p) { return half_to_float(half_at(p)); });
  }
}

GemmTiling::GemmTiling(const GemmKernel& kernel, int64_t rows, int64_t channels, int64_t depth,
                       int threads) {
  const int64_t panels = divide_up(channels, kernel.panel_width);
  const int64_t wanted = threads == 1 ? 1 : threads * kTasksPerThread;
  // Few rows share their weights best if it is the channels that are divided.
  row_blocks = divide_up(rows, kMaxGemmRows);
  if (rows > channels) row_blocks = std::max(row_blocks, wanted);
  row_blocks = std::max(row_blocks, divide_up(wanted, panels));
  block_rows = round_up(divide_up(rows, row_blocks),
                        channels % kernel.panel_width ? kRowUnit : kWideRowUnit);
  row_blocks = divide_up(rows, block_rows);
  block_channels = divide_up(panels, divide_up(wanted, row_blocks)) * kernel.panel_width;
  channel_blocks = divide_up(channels, block_channels);
  grain = divide_up(kMacsPerThread, std::min(rows, block_rows) * block_channels * depth);
}

}  // namespace knapper
