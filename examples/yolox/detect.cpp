// Finds objects with YOLOX through rknn_api.h, reading raw outputs as deployed programs do.
//
//   c++ -std=c++17 examples/yolox/detect.cpp $(knapper c-flags) -o detect
//   ./detect MODEL PHOTO.ppm
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "rknn_api.h"

constexpr int kStrides[] = {8, 16, 32}, kGrey = 114;
constexpr float kLeastScore = 0.4f, kMostOverlap = 0.45f;

struct Photo {
  int width = 0, height = 0;
  std::vector<uint8_t> rgb;
};

struct Detection {
  int label;
  float score, left, top, right, bottom;

  float area() const { return (right - left) * (bottom - top); }
};

static void check(bool holds, const char* otherwise) {
  if (holds) return;
  std::fprintf(stderr, "%s\n", otherwise);
  std::exit(1);
}

static Photo read_ppm(const char* path) {
  std::ifstream file(path, std::ios::binary);
  Photo photo;
  std::string magic;
  int peak = 0;
  (file >> magic >> photo.width >> photo.height >> peak).get();
  check(magic == "P6" && peak == 255 && photo.width > 0 && photo.height > 0, "Give a binary PPM");
  photo.rgb.resize(size_t(photo.width) * photo.height * 3);
  file.read(reinterpret_cast<char*>(photo.rgb.data()), photo.rgb.size());
  check(file.good(), "The photo is truncated");
  return photo;
}

// In BGR, as YOLOX expects.
static std::vector<uint8_t> letterboxed(const Photo& photo, int size, double scale) {
  std::vector<uint8_t> canvas(size * size * 3, kGrey);
  const int width = int(photo.width * scale), height = int(photo.height * scale);
  const auto source = [](int at, int from, int to) {
    return std::clamp((at + 0.5) * from / to - 0.5, 0.0, from - 1.0);
  };
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      const double row = source(y, photo.height, height), column = source(x, photo.width, width);
      for (int c = 0; c < 3; ++c) {
        const auto along = [&](double line) {
          const uint8_t* pixels = &photo.rgb[size_t(line) * photo.width * 3 + c];
          const double left = pixels[int(column) * 3], right = pixels[int(std::ceil(column)) * 3];
          return left + (right - left) * (column - int(column));
        };
        const double above = along(std::floor(row)), below = along(std::ceil(row));
        canvas[(y * size + x) * 3 + 2 - c] =
            uint8_t(std::lround(above + (below - above) * (row - int(row))));
      }
    }
  }
  return canvas;
}

// The queried type says what the raw bytes are. A head of boxes and scores is often float16.
static float real_value(const rknn_tensor_attr& attr, const void* data, size_t index) {
  if (attr.type == RKNN_TENSOR_INT8)
    return (static_cast<const int8_t*>(data)[index] - attr.zp) * attr.scale;
  const int bits = static_cast<const uint16_t*>(data)[index], exponent = bits >> 10 & 31;
  const float size =
      std::ldexp(float((bits & 1023) + (exponent ? 1024 : 0)), std::max(exponent, 1) - 25);
  return bits >> 15 ? -size : size;
}

static std::vector<Detection> candidates(const rknn_tensor_attr& attr, const void* data, int size) {
  std::vector<Detection> found;
  const int columns = attr.dims[2];
  size_t row = 0;
  for (const int stride : kStrides) {
    for (int cell = 0, side = size / stride; cell < side * side; ++cell, ++row) {
      const auto at = [&](int column) { return real_value(attr, data, row * columns + column); };
      if (at(4) <= kLeastScore) continue;
      int best = 5;
      for (int column = 6; column < columns; ++column) best = at(column) > at(best) ? column : best;
      const float x = (at(0) + cell % side) * stride, y = (at(1) + cell / side) * stride;
      const float across = std::exp(at(2)) * stride / 2, down = std::exp(at(3)) * stride / 2;
      const float score = at(4) * at(best);
      if (score > kLeastScore)
        found.push_back({best - 5, score, x - across, y - down, x + across, y + down});
    }
  }
  return found;
}

static std::vector<Detection> suppressed(std::vector<Detection> found) {
  std::stable_sort(found.begin(), found.end(), [](auto& a, auto& b) { return a.score > b.score; });
  std::vector<Detection> kept;
  for (const Detection& a : found) {
    const auto hides = [&](const Detection& b) {
      const float shared = std::max(0.0f, std::min(a.right, b.right) - std::max(a.left, b.left)) *
                           std::max(0.0f, std::min(a.bottom, b.bottom) - std::max(a.top, b.top));
      return a.label == b.label && shared > kMostOverlap * (a.area() + b.area() - shared);
    };
    if (std::none_of(kept.begin(), kept.end(), hides)) kept.push_back(a);
  }
  return kept;
}

int main(int argc, char** argv) {
  check(argc == 3, "Usage: detect MODEL PHOTO.ppm");
  rknn_context context;
  check(rknn_init(&context, argv[1], 0, 0, nullptr) == RKNN_SUCC, "Can't load the model");
  rknn_tensor_attr image = {}, head = {};
  rknn_query(context, RKNN_QUERY_INPUT_ATTR, &image, sizeof image);
  rknn_query(context, RKNN_QUERY_OUTPUT_ATTR, &head, sizeof head);
  const int size = image.dims[1];
  check(head.n_dims == 3 && int(head.dims[1]) * 1024 == size * size * 21, "This is not YOLOX");
  check(head.type == RKNN_TENSOR_INT8 || head.type == RKNN_TENSOR_FLOAT16,
        "Unexpected output type");
  std::fprintf(stderr, "The output is %s\n", get_type_string(head.type));

  const Photo photo = read_ppm(argv[2]);
  const double scale = double(size) / std::max(photo.width, photo.height);
  std::vector<uint8_t> pixels = letterboxed(photo, size, scale);
  rknn_input input = {0, pixels.data(),     uint32_t(pixels.size()),
                      0, RKNN_TENSOR_UINT8, RKNN_TENSOR_NHWC};
  rknn_output output = {};  // want_float is 0
  check(rknn_inputs_set(context, 1, &input) == RKNN_SUCC &&
            rknn_run(context, nullptr) == RKNN_SUCC &&
            rknn_outputs_get(context, 1, &output, nullptr) == RKNN_SUCC,
        "The run failed");
  for (const Detection& each : suppressed(candidates(head, output.buf, size))) {
    std::printf("%d %.3f %.1f %.1f %.1f %.1f\n", each.label, each.score, each.left / scale,
                each.top / scale, each.right / scale, each.bottom / scale);
  }
  rknn_outputs_release(context, 1, &output);
  rknn_destroy(context);
}
