// Resizing from tables: each output row and column lists the inputs it blends, and their weights.
#include <algorithm>
#include <cstring>

#include "runtime/layers/layers.h"

namespace knapper {
namespace {

struct Blend {
  Blend(const Record& record, const std::string& axis, int64_t input_size, int64_t output_size)
      : sources(record.ints(axis + "_sources", 0, input_size - 1)),
        weights(record.floats(axis + "_weights", sources.size())),
        taps(int64_t(sources.size()) / output_size) {
    require(taps > 0 && taps * output_size == int64_t(sources.size()),
            "its tables have the wrong size");
  }
  Dims sources;
  std::vector<float> weights;
  int64_t taps;
};

void add_nearest(LayerBuilder& layer, const View& input, const View& output, const Blend& rows,
                 const Blend& cols) {
  layer.add([=](const Workspace& workspace) {
    const int64_t height = output.shape[2], bytes = output.shape[1] * output.item_size();
    const int64_t grain = divide_up(4 * kThreadGrain, output.shape[3] * bytes);
    workspace.pool.for_ranges(output.shape[0] * height, grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t batch = row / height, y = row % height;
        const Byte* from =
            workspace.address(input) + batch * input.steps[0] + rows.sources[y] * input.steps[2];
        Byte* to = workspace.address(output) + batch * output.steps[0] + y * output.steps[2];
        for (int64_t x = 0; x < output.shape[3]; ++x) {
          std::memmove(to + x * output.steps[3], from + cols.sources[x] * input.steps[3], bytes);
        }
      }
    });
  });
}

void blend_into(float* to, const float* from, int64_t count, const Blend& blend, int64_t position) {
  std::fill_n(to, count, 0.0f);
  for (int64_t tap = position * blend.taps; tap < (position + 1) * blend.taps; ++tap) {
    const float* source = from + blend.sources[tap] * count;
    const float weight = blend.weights[tap];
    for (int64_t i = 0; weight != 0 && i < count; ++i) to[i] += source[i] * weight;
  }
}

// Widens the rows first, and then blends whole rows.
void add_blended(LayerBuilder& layer, const View& input, const View& output, const Blend& rows,
                 const Blend& cols) {
  const int64_t batches = input.shape[0], channels = input.shape[1], width = output.shape[3];
  const int64_t line = count_of({width, channels}),
                input_line = input.shape[3] * channels + kRowSlack;
  const View source = layer.scratch(plain(Type::f32), {batches * input.shape[2], input_line});
  const View wide = layer.scratch(plain(Type::f32), {batches * input.shape[2], line});
  const View result =
      layer.scratch(plain(Type::f32), {batches * output.shape[2], line + kRowSlack});
  const Kernels& kernels = layer.kernels;
  const auto pixels = [channels](const Workspace& workspace, const View& view, int64_t row) {
    return Block{workspace.address(view) + row / view.shape[2] * view.steps[0] +
                     row % view.shape[2] * view.steps[2],
                 view.shape[3], channels, view.steps[3], view.item_size()};
  };
  layer.add([=, &kernels](const Workspace& workspace) {
    const auto floats = [&](const View& view, int64_t row) {
      return reinterpret_cast<float*>(workspace.address(view) + row * view.steps[0]);
    };
    const int64_t grain = divide_up(kThreadGrain, line);
    workspace.pool.for_ranges(source.shape[0], grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        kernels.widen(pixels(workspace, input, row), input.coding, floats(source, row));
        for (int64_t x = 0; x < width; ++x) {
          blend_into(floats(wide, row) + x * channels, floats(source, row), channels, cols, x);
        }
      }
    });
    workspace.pool.for_ranges(result.shape[0], grain, [&](int64_t begin, int64_t end) {
      float* values = floats(result, begin);
      for (int64_t row = begin; row < end; ++row) {
        blend_into(values, floats(wide, row / output.shape[2] * input.shape[2]), line, rows,
                   row % output.shape[2]);
        kernels.narrow(values, output.coding, pixels(workspace, output, row));
      }
    });
  });
}

}  // namespace

void build_resize(LayerBuilder& layer) {
  const View input = layer.input_dense_along(0, 4, 1), output = layer.output_dense_along(4, 1);
  require(input.shape[0] == output.shape[0] && input.shape[1] == output.shape[1],
          "its shapes don't agree");
  const Blend rows(layer.record, "row", input.shape[2], output.shape[2]);
  const Blend cols(layer.record, "col", input.shape[3], output.shape[3]);
  if (rows.taps == 1 && cols.taps == 1 && same_coding(input.coding, output.coding)) {
    add_nearest(layer, input, output, rows, cols);
  } else {
    add_blended(layer, input, output, rows, cols);
  }
}

}  // namespace knapper
