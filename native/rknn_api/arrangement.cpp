#include "rknn_api/arrangement.h"

#include <algorithm>
#include <cmath>

#include "rknn_api/calls.h"
#include "runtime/elementwise.h"
#include "runtime/host_value.h"

namespace knapper::rknn_api {
namespace {

constexpr int64_t kPixelMultiple = 4;  // of the memory for a plane

bool has_pixel_channels(int64_t channels) {
  return channels == 1 || channels == 3 || channels == 4;
}

}  // namespace

Element element_of(int32_t type) {
  if (type == RKNN_TENSOR_BOOL) return Element::boolean;
  if (type < 0 || type > RKNN_TENSOR_INT64) {
    reject_argument("the type " + std::to_string(type) + " is not one for inputs and outputs");
  }
  return Element(type);
}

rknn_tensor_type type_of(Element element) {
  if (element == Element::boolean) return RKNN_TENSOR_BOOL;
  if (element == Element::uint64) return RKNN_TENSOR_INT64;
  return element > Element::int64 ? RKNN_TENSOR_FLOAT32 : rknn_tensor_type(element);
}

Dims Arrangement::dims() const {
  if (format == RKNN_TENSOR_NHWC) return {shape[0], shape[2], shape[3], channels};
  if (format == RKNN_TENSOR_NC1HWC2) return {shape[0], channels / plane, shape[2], shape[3], plane};
  return shape;
}

int64_t Arrangement::count() const {
  if (format == RKNN_TENSOR_UNDEFINED) return host_count(shape);
  const int64_t pixels =
      round_up(rows * columns, format == RKNN_TENSOR_NC1HWC2 ? kPixelMultiple : 1);
  return host_count({shape[0], channels, pixels});
}

bool Arrangement::is_like(const Arrangement& other) const {
  return format == other.format && channels == other.channels && rows == other.rows &&
         columns == other.columns;
}

Arrangement::Steps Arrangement::steps() const {
  const int64_t pixels = rows * columns, batch = channels * pixels;
  if (format == RKNN_TENSOR_NCHW) return {batch, 0, pixels, columns, 1};
  if (format == RKNN_TENSOR_NHWC) return {batch, 0, 1, columns * channels, channels};
  return {batch, pixels * plane, 1, columns * plane, plane};
}

void Arrangement::copy_to(const Arrangement& other, Byte* to, const Byte* from,
                          int64_t size) const {
  if (is_like(other)) {
    std::copy_n(from, count() * size, to);
    return;
  }
  const int64_t planar = std::max(plane, other.plane), run = planar > 1 ? planar : shape[1];
  const auto block = [&](const Arrangement& side, const Byte* data, int64_t n, int64_t c,
                         int64_t y) {
    const Steps steps = side.steps();
    const int64_t channel =
        steps.plane ? c / side.plane * steps.plane + c % side.plane : c * steps.channel;
    return Block{const_cast<Byte*>(data) + (n * steps.batch + channel + y * steps.row) * size,
                 std::min(run, shape[1] - c), shape[3], steps.channel * size, steps.column * size};
  };
  for (int64_t n = 0; n < shape[0]; ++n) {
    for (int64_t c = 0; c < shape[1]; c += run) {
      for (int64_t y = 0; y < shape[2]; ++y) {
        Block target = block(other, to, n, c, y), source = block(*this, from, n, c, y);
        // Eight bytes go as two halves.
        for (int64_t part = 0; part < size; part += 4, target.data += 4, source.data += 4) {
          copy_block(target, source, std::min<int64_t>(size, 4));
        }
      }
    }
  }
}

Terminal::Terminal(const Port& given, bool input, bool convolved, const Chip& chip)
    : port(given), is_input(input), shape(given.shape), convolved_(convolved), chip_(chip) {}

// As in an exported .rknn, where a picture always has four axes.
bool Terminal::is_picture() const {
  const int rank = int(shape.size()), axis = port.channel_axis;
  if (!is_input || rank < 3 || (axis != rank - 3 && axis != rank - 1)) return false;
  return has_pixel_channels(shape[axis]) && (shape[axis] > 1 || port.normalizes()) &&
         std::all_of(shape.begin(), shape.end() - 3, [](int64_t size) { return size == 1; });
}

Arrangement Terminal::dense(int32_t format) const {
  if (format < 0 || format >= RKNN_TENSOR_FORMAT_MAX) reject_argument("the format is unknown");
  Dims sizes = shape;
  for (int64_t& size : sizes) size = std::max<int64_t>(size, 0);
  if (sizes.size() != 4 && !is_picture()) return {RKNN_TENSOR_UNDEFINED, sizes};
  if (sizes.size() != 4) sizes = {1, sizes.end()[-3], sizes.end()[-2], sizes.back()};
  if (is_input && port.channel_axis == int(shape.size()) - 1) {
    std::rotate(sizes.begin() + 1, sizes.end() - 1, sizes.end());
  }
  if (format == RKNN_TENSOR_UNDEFINED) format = is_input ? RKNN_TENSOR_NHWC : RKNN_TENSOR_NCHW;
  if (format == RKNN_TENSOR_NC1HWC2) reject_argument("NC1HWC2 is only for bound memory");
  return {rknn_tensor_format(format), sizes, sizes[1], sizes[2], sizes[3]};
}

Arrangement Terminal::aligned(int32_t format) const {
  Arrangement result = dense(format == RKNN_TENSOR_NC1HWC2 ? RKNN_TENSOR_NCHW : format);
  if (result.format == RKNN_TENSOR_UNDEFINED) return result;
  const auto elements = [&](int64_t bytes) { return divide_up(bytes, about(port.element).size); };
  if (format == RKNN_TENSOR_NC1HWC2) {
    result.format = RKNN_TENSOR_NC1HWC2;
    result.plane = elements(chip_.plane);
    result.channels =
        round_up(result.channels, elements(convolved_ ? chip_.convolved_channels : chip_.plane));
  } else if (is_input && has_pixel_channels(result.channels)) {
    result.columns = round_up(result.columns, elements(chip_.picture_width));
  } else if (!is_input && result.format == RKNN_TENSOR_NHWC) {
    result.channels = round_up(result.channels, elements(chip_.nhwc_channels));
  }
  return result;
}

Arrangement Terminal::own() const { return dense(RKNN_TENSOR_UNDEFINED); }

bool Terminal::needs_channels_last() const { return own().format == RKNN_TENSOR_NHWC; }

Arrangement Terminal::ordinary() const { return aligned(RKNN_TENSOR_UNDEFINED); }

Arrangement Terminal::native() const {
  const Arrangement usual = ordinary();
  const bool stays = port.on_host || (is_input && has_pixel_channels(usual.channels));
  return stays ? usual : aligned(RKNN_TENSOR_NC1HWC2);
}

rknn_tensor_attr plain_attributes(uint32_t index, const std::string& name, Element element,
                                  const Dims& shape) {
  if (shape.size() > RKNN_MAX_DIMS) reject_model("'" + name + "' has too many axes");
  rknn_tensor_attr attr;
  std::memset(&attr, 0, sizeof attr);
  attr.index = index;
  attr.n_dims = uint32_t(shape.size());
  std::copy(shape.begin(), shape.end(), attr.dims);
  set_text(attr.name, name);
  attr.fmt = shape.size() == 4 ? RKNN_TENSOR_NCHW : RKNN_TENSOR_UNDEFINED;
  attr.type = type_of(element);
  attr.n_elems = uint32_t(host_count(shape));
  attr.size = attr.size_with_stride = uint32_t(attr.n_elems * about(element_of(attr.type)).size);
  attr.scale = 1;
  return attr;
}

rknn_tensor_attr Terminal::attributes(uint32_t index, const Arrangement& arrangement,
                                      bool fixed_point) const {
  rknn_tensor_attr attr = plain_attributes(index, port.name, port.element, arrangement.dims());
  attr.fmt = arrangement.format;
  attr.size_with_stride = uint32_t(arrangement.count() * about(element_of(attr.type)).size);
  attr.w_stride = is_input ? uint32_t(arrangement.columns) : 0;
  if (port.on_host) return attr;
  const Coding coding = port.view.coding;
  fixed_point = fixed_point && is_quantized(coding.type) && coding.zero_point == 0;
  attr.qnt_type = fixed_point ? RKNN_TENSOR_QNT_DFP : RKNN_TENSOR_QNT_AFFINE_ASYMMETRIC;
  attr.fl = fixed_point ? int8_t(-std::ilogb(coding.scale)) : 0;
  attr.scale = coding.scale;
  attr.zp = coding.zero_point;
  return attr;
}

}  // namespace knapper::rknn_api
