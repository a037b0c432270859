// Softmax, norms and reductions: the chosen axes become rows, which are worked on in float32.
#include <algorithm>
#include <cmath>

#include "kernels/row_kernels.h"
#include "runtime/layers/layers.h"

namespace knapper {
namespace {

constexpr int64_t kBlockSize = 2048;
constexpr int64_t kRowsAbreast = 4;  // as the kernels take them
constexpr int64_t kLongestAbreast = 8192;
constexpr int64_t kSmallestTransposed = 16;

// The layer's axes moved to the end, so that a tensor is a matrix with a row per position.
class Rows {
 public:
  explicit Rows(LayerBuilder& layer) : layer_(layer), input_(layer.input(0)) {
    const Dims axes = layer.record.ints("axes", 0, input_.rank() - 1);
    for (int axis = 0; axis < input_.rank(); ++axis) {
      if (std::find(axes.begin(), axes.end(), axis) != axes.end()) continue;
      order_.push_back(axis);
      count_ *= input_.shape[axis];
    }
    order_.insert(order_.end(), axes.begin(), axes.end());
    length_ = input_.count() / count_;
    input_.transposed(order_);  // rejects repeated axes
  }

  int64_t length() const { return length_; }
  const Dims& shape() const { return input_.shape; }

  // A constant, broadcast against the input, as floats: [count, length], with steps of 0 where it
  // repeats.
  View parameter(size_t index) {
    const View view = layer_.input(index).broadcast(input_.shape);
    if (auto direct = view.transposed(order_).reshaped({count_, length_})) return *direct;
    return matrix(layer_.staged_input(view, order_), length_).value();
  }

  // Calls body(workspace, rows, the first's index, spare buffers, their pitch). It leaves
  // `result_length` values per row, packed from the start.
  template <class Body>
  void transform(const Dims& result_shape, int64_t result_length, int spares, Body body) {
    const auto result = layer_.output().reshaped(result_shape);
    require(result.has_value(), "its output has the wrong shape");
    auto source = matrix(input_, length_), destination = matrix(*result, result_length);
    // Transposing a whole tensor is far faster than gathering its rows one by one.
    if (source && is_transposed(*source)) source.reset();
    if (destination && is_transposed(*destination)) destination.reset();
    if (!source) source = matrix(layer_.staged_input(input_, order_), length_);
    if (!destination) destination = matrix(layer_.staged_output(*result, order_), result_length);
    const int64_t count = count_, length = length_;
    const int64_t height = std::min(
        count,
        length > kLongestAbreast ? 1 : round_up(divide_up(kBlockSize, length), kRowsAbreast));
    const int64_t pitch = round_up(height * length_ + kRowSlack, 16);
    const View buffers =
        layer_.scratch(plain(Type::f32), {divide_up(count, height), (1 + spares) * pitch});
    const Kernels& kernels = layer_.kernels;
    layer_.add([=, &kernels, from = *source, to = *destination](const Workspace& workspace) {
      const int64_t grain = divide_up(kThreadGrain / 4, pitch);
      workspace.pool.for_ranges(buffers.shape[0], grain, [&](int64_t begin, int64_t end) {
        auto* values =
            reinterpret_cast<float*>(workspace.address(buffers) + begin * buffers.steps[0]);
        for (int64_t first = begin * height; first < std::min(end * height, count);
             first += height) {
          const int64_t rows = std::min(height, count - first);
          kernels.widen(block(workspace, from, first, rows), from.coding, values);
          body(workspace, FloatRows{values, rows, length}, first, values + pitch, pitch);
          kernels.narrow(values, to.coding, block(workspace, to, first, rows));
        }
      });
    });
  }

  static Block block(const Workspace& workspace, const View& matrix, int64_t first, int64_t rows) {
    Block block = {workspace.address(matrix) + first * matrix.steps[0], rows, matrix.shape[1],
                   matrix.steps[0], matrix.steps[1]};
    if (block.cols == 1) return {block.data, 1, rows, 0, block.row_step};
    if (block.row_step == block.cols * block.col_step) block.cols *= std::exchange(block.rows, 1);
    return block;
  }

 private:
  static bool is_transposed(const View& matrix) {
    return matrix.dense_along(0) && !matrix.dense_along(1) &&
           std::min(matrix.shape[0], matrix.shape[1]) >= kSmallestTransposed;
  }

  std::optional<View> matrix(const View& view, int64_t length) const {
    return view.transposed(order_).reshaped({count_, length});
  }

  LayerBuilder& layer_;
  View input_;
  Dims order_;
  int64_t count_ = 1, length_;
};

}  // namespace

void build_softmax(LayerBuilder& layer) {
  Rows rows(layer);
  const bool logarithm = layer.record.integer("log", 0, 1);
  const RowKernels* kernels = layer.kernels.rows;
  rows.transform(rows.shape(), rows.length(), logarithm,
                 [=](const Workspace&, const FloatRows& some, int64_t, float* spare, int64_t) {
                   logarithm ? kernels->log_softmax(some, spare) : kernels->softmax(some);
                 });
}

void build_norm(LayerBuilder& layer) {
  Rows rows(layer);
  const bool centre = layer.record.integer("centre", 0, 1);
  const float epsilon = layer.record.real("epsilon");
  const View scale = rows.parameter(1), bias = rows.parameter(2);
  const Kernels& kernels = layer.kernels;
  const auto body = [=, &kernels](const Workspace& workspace, const FloatRows& some, int64_t first,
                                  float* spare, int64_t pitch) {
    // Gives the pitch of the rows, which is 0 if they are all alike.
    const auto widen = [&](const View& parameter, float* to) {
      const int64_t count = parameter.steps[0] ? some.count : 1;
      kernels.widen(Rows::block(workspace, parameter, first, count), parameter.coding, to);
      return count > 1 ? some.length : 0;
    };
    float *scales = spare, *biases = spare + pitch;
    kernels.rows->norm(
        some, {centre, epsilon, scales, biases, widen(scale, scales), widen(bias, biases)});
  };
  rows.transform(rows.shape(), rows.length(), 2, body);
}

void build_reduce(LayerBuilder& layer) {
  enum class Ending { none, share, root };
  struct Reducer {
    void (*kernel)(const FloatRows&);
    Ending ending;
  };
  const RowKernels& kernels = *layer.kernels.rows;
  const auto reducer =
      layer.choice<Reducer>("function", {{"sum", {kernels.sums, Ending::none}},
                                         {"mean", {kernels.sums, Ending::share}},
                                         {"max", {kernels.maxima, Ending::none}},
                                         {"min", {kernels.minima, Ending::none}},
                                         {"l2", {kernels.sums_of_squares, Ending::root}}});
  Rows rows(layer);
  Dims reduced = rows.shape();
  for (int64_t axis : layer.record.ints("axes", 0, kMaxRank)) reduced[axis] = 1;
  rows.transform(reduced, 1, 0,
                 [=](const Workspace&, const FloatRows& some, int64_t, float*, int64_t) {
                   reducer.kernel(some);
                   for (float* x = some.values;
                        reducer.ending != Ending::none && x < some.values + some.count; ++x) {
                     *x = reducer.ending == Ending::share ? *x / float(some.length) : std::sqrt(*x);
                   }
                 });
}

}  // namespace knapper
