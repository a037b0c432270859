#include "vision/results.h"

#include <algorithm>
#include <cfloat>
#include <cstdio>

namespace knapper::vision {
namespace {

constexpr size_t kUsualCount = 1000;  // results for which there is room from the start

bool has_box(Kind kind) { return kind >= Kind::boxes && kind <= Kind::own_mask; }
bool has_mask(Kind kind) { return kind >= Kind::prototype_mask && kind <= Kind::semantic_mask; }

// Without a letterbox's bars, and at the model's resolution.
Region shown_part(const Array& pixels, const Placement& placement) {
  const double factor = double(pixels.shape[0]) / placement.input.height;
  const auto scaled = [&](int place) { return int(std::nearbyint(place * factor)); };
  const auto& [left, top, size] = placement.target;
  return {scaled(left),
          scaled(top),
          {scaled(top + size.height) - scaled(top), scaled(left + size.width) - scaled(left)}};
}

// The output is taken to be normalized as the input is, with its colours in the same order.
void write_picture(const Decoding& decoding, Region region, int channels, Byte* levels) {
  const PictureInput& input = decoding.input;
  const Table pixels(decoding.planes, 2);
  for (int y = region.top; y < region.top + region.size.height; ++y) {
    for (int x = region.left; x < region.left + region.size.width; ++x) {
      for (int colour = 0; colour < channels; ++colour) {
        const size_t channel = input.bgr ? channels - 1 - colour : colour,
                     own = channel % input.mean.size();
        double level = pixels.at(y * decoding.planes.shape[1] + x, channel);
        if (decoding.planes.is_real()) level = level * input.std[own] + input.mean[own];
        *levels++ = Byte(std::nearbyint(std::fmin(std::fmax(level, 0), 255)));
      }
    }
  }
}

// Room for more than is needed, so that the next frames seldom need more.
template <class Item>
void make_room(std::vector<Item>& items, size_t count, size_t usual) {
  if (count > items.size() || usual > items.size()) items.resize(std::max(2 * count, usual));
}

}  // namespace

void Results::fill(const Decoding& decoding, const Placement& placement, MaskMaker& masks) {
  const Kind kind = decoding.kind;
  const Array& planes = decoding.planes;
  const size_t count = decoding.candidates.size();
  const size_t usual = std::min<size_t>(decoding.recipe.limit, kUsualCount);
  const size_t width = kind == Kind::embedding ? size_t(planes.count()) : 4 + decoding.extra_count;
  const int channels = int(std::min<int64_t>(planes.shape[2], 3));
  int64_t byte_count = kind == Kind::picture ? planes.count() : int64_t(decoding.text.size()) + 1;
  for (const Candidate& each : decoding.candidates) {
    if (has_mask(kind)) byte_count += MaskMaker::region_of(decoding, each, placement).size.count();
  }
  if (uint64_t(byte_count) > SIZE_MAX / 4) throw std::bad_alloc();
  list.clear();
  list.reserve(usual);
  make_room(numbers, count * width, has_box(kind) ? std::min<size_t>(usual * width, 1 << 16) : 0);
  make_room(bytes, size_t(byte_count), kUsualCount);
  make_room(numbered_labels, count, usual);
  if (has_mask(kind)) masks.start(decoding, placement);

  float* number = numbers.data();
  Byte* byte = bytes.data();
  const auto write = [&](Point point) {
    for (double each : {point.x, point.y})
      *number++ = float(std::clamp<double>(each, -FLT_MAX, FLT_MAX));
  };
  const auto write_within = [&](Point point) {
    write(placement.within_frame(placement.to_frame(point)));
  };
  for (const Candidate& each : decoding.candidates) {
    knapper_result result = {};
    result.class_id = each.class_id, result.score = each.score;
    const std::vector<std::string>& names = decoding.recipe.classes;
    if (kind == Kind::text) {
      result.label = "text";
    } else if (size_t(each.class_id) < names.size() && !names[each.class_id].empty()) {
      result.label = names[each.class_id].c_str();
    } else {
      auto& label = numbered_labels[list.size()];
      std::snprintf(label.data(), label.size(), "class %d", int(each.class_id));
      result.label = label.data();
    }
    if (has_box(kind))
      result.box = number, write_within(each.box.start), write_within(each.box.end);

    const double* extras = decoding.extras.data() + each.extras;
    if (kind == Kind::keypoints) {
      result.keypoints = number, result.keypoint_count = decoding.extra_count / 3;
      for (int i = 0; i < decoding.extra_count; i += 3) {
        write_within({extras[i], extras[i + 1]});
        *number++ = float(extras[i + 2]);
      }
    } else if (kind == Kind::corners) {
      result.corners = number;
      for (int i = 0; i < 8; i += 2) write(placement.to_frame({extras[i], extras[i + 1]}));
    } else if (has_mask(kind)) {
      const Region region = MaskMaker::region_of(decoding, each, placement);
      result.mask = byte, result.mask_region = as_public(region);
      masks.make(decoding, each, placement, byte);
      byte += region.size.count();
    } else if (kind == Kind::text) {
      result.text = reinterpret_cast<const char*>(byte);
      std::copy_n(decoding.text.c_str(), decoding.text.size() + 1, byte);
    } else if (kind == Kind::embedding) {
      const Table vector(planes, 0);
      result.embedding = number, result.embedding_size = int32_t(width);
      for (size_t i = 0; i < width; ++i) *number++ = vector.at(0, i);
    } else if (kind == Kind::picture) {
      const Region region = shown_part(planes, placement);
      result.picture = byte, result.picture_channels = channels;
      result.picture_width = region.size.width, result.picture_height = region.size.height;
      write_picture(decoding, region, channels, byte);
    }
    list.push_back(result);
  }
}

}  // namespace knapper::vision
