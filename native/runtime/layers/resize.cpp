// Resizing from tables: each output row and column lists the inputs it blends, and their weights.
#include <algorithm>
#include <cstring>

#include "kernels/row_kernels.h"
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

  // The outputs from `first` on, each a run of `length` floats.
  BlendTask task(int64_t first, int64_t count, int64_t length, int64_t source_pitch) const {
    return {sources.data() + first * taps,
            weights.data() + first * taps,
            count,
            taps,
            length,
            source_pitch};
  }

  // How many times each input is repeated, if that is all that happens, or else 0.
  int64_t repeats(int64_t input_size) const {
    const int64_t size = int64_t(sources.size()), times = size / input_size;
    if (taps > 1 || size % input_size) return 0;
    for (int64_t i = 0; i < size; ++i) {
      if (sources[i] != i / times) return 0;
    }
    return times;
  }

  bool only_picks() const {
    return taps == 1 && std::all_of(weights.begin(), weights.end(), [](float w) { return w == 1; });
  }

  Dims sources;
  std::vector<float> weights;
  int64_t taps;
};

void add_nearest(LayerBuilder& layer, const View& input, const View& output, const Blend& rows,
                 const Blend& cols) {
  const int64_t repeats = cols.repeats(input.shape[3]);
  layer.add([=](const Workspace& workspace) {
    const int64_t height = output.shape[2], bytes = output.shape[1] * output.item_size();
    const int64_t grain = divide_up(4 * kThreadGrain, output.shape[3] * bytes);
    workspace.pool.for_ranges(output.shape[0] * height, grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t batch = row / height, y = row % height;
        Byte* from =
            workspace.address(input) + batch * input.steps[0] + rows.sources[y] * input.steps[2];
        Byte* to = workspace.address(output) + batch * output.steps[0] + y * output.steps[2];
        for (int64_t copy = 0; copy < repeats; ++copy) {
          copy_block(
              {to + copy * output.steps[3], input.shape[3], bytes, repeats * output.steps[3], 1},
              {from, input.shape[3], bytes, input.steps[3], 1}, 1);
        }
        for (int64_t x = 0; !repeats && x < output.shape[3]; ++x) {
          std::memmove(to + x * output.steps[3], from + cols.sources[x] * input.steps[3], bytes);
        }
      }
    });
  });
}

// Widens the rows first, and then blends whole rows.
void add_blended(LayerBuilder& layer, const View& input, const View& output, const Blend& rows,
                 const Blend& cols) {
  const int64_t batches = input.shape[0], channels = input.shape[1], width = output.shape[3];
  const int64_t line = count_of({width, channels}),
                input_line = input.shape[3] * channels + kRowSlack;
  const View source = layer.scratch(plain(Type::f32), {batches * input.shape[2], input_line});
  const View wide = layer.scratch(plain(Type::f32), {batches * input.shape[2], line + kRowSlack});
  const View result =
      layer.scratch(plain(Type::f32), {batches * output.shape[2], line + kRowSlack});
  const Kernels& kernels = layer.kernels;
  const auto pixels = [channels](const Workspace& workspace, const View& view, int64_t row) {
    Byte* first = workspace.address(view) + row / view.shape[2] * view.steps[0] +
                  row % view.shape[2] * view.steps[2];
    const int64_t size = view.item_size();
    return view.steps[3] == channels * size
               ? Block{first, 1, view.shape[3] * channels, 0, size}
               : Block{first, view.shape[3], channels, view.steps[3], size};
  };
  layer.add([=, &kernels](const Workspace& workspace) {
    const auto floats = [&](const View& view, int64_t row) {
      return reinterpret_cast<float*>(workspace.address(view) + row * view.steps[0]);
    };
    const int64_t grain = divide_up(kThreadGrain, line);
    workspace.pool.for_ranges(source.shape[0], grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        kernels.widen(pixels(workspace, input, row), input.coding, floats(source, row));
        kernels.rows->blend(cols.task(0, width, channels, channels), floats(source, row),
                            floats(wide, row));
      }
    });
    workspace.pool.for_ranges(result.shape[0], grain, [&](int64_t begin, int64_t end) {
      float* values = floats(result, begin);
      for (int64_t row = begin; row < end; ++row) {
        kernels.rows->blend(rows.task(row % output.shape[2], 1, line, line + kRowSlack),
                            floats(wide, row / output.shape[2] * input.shape[2]), values);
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
  } else if (rows.only_picks() && cols.only_picks() && is_quantized(input.coding.type)) {
    const View recoded = layer.scratch(output.coding, input.shape, order_ending_with(4, 1));
    layer.copy(recoded, input);
    add_nearest(layer, recoded, output, rows, cols);
  } else {
    add_blended(layer, input, output, rows, cols);
  }
}

}  // namespace knapper
