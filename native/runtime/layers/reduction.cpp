// Softmax, norms and reductions: the chosen axes become rows, which are worked on in float32.
// The sums are taken here, in one fixed order, so that every instruction set gives the same bits.
#include <algorithm>
#include <cmath>

#include "runtime/layers/layers.h"

namespace knapper {
namespace {

constexpr int64_t kBlockSize = 2048;
constexpr int kChains = 16;

template <class Term>
float sum_of(const float* values, int64_t count, Term term) {
  float total = 0;
  int64_t i = 0;
  if (count >= kChains) {
    float chains[kChains] = {};
    for (; i + kChains <= count; i += kChains) {
      for (int c = 0; c < kChains; ++c) chains[c] += term(values[i + c]);
    }
    for (float chain : chains) total += chain;
  }
  for (; i < count; ++i) total += term(values[i]);
  return total;
}

float sum_of(const float* values, int64_t count) {
  return sum_of(values, count, [](float x) { return x; });
}

float largest(const float* values, int64_t count) {
  float chains[4] = {values[0], values[0], values[0], values[0]};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int c = 0; c < 4; ++c) chains[c] = std::max(chains[c], values[i + c]);
  }
  for (; i < count; ++i) chains[0] = std::max(chains[0], values[i]);
  return *std::max_element(chains, chains + 4);
}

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

  // Calls body(workspace, values, first row, rows, spare floats). It leaves `result_length` values
  // per row, packed from the start.
  template <class Body>
  void transform(const Dims& result_shape, int64_t result_length, Body body) {
    const auto result = layer_.output().reshaped(result_shape);
    require(result.has_value(), "its output has the wrong shape");
    auto source = matrix(input_, length_), destination = matrix(*result, result_length);
    if (!source) source = matrix(layer_.staged_input(input_, order_), length_);
    if (!destination) destination = matrix(layer_.staged_output(*result, order_), result_length);
    const int64_t count = count_, height = std::max<int64_t>(kBlockSize / length_, 1);
    const int64_t pitch = round_up(height * length_ + kRowSlack, 16);
    const View buffers = layer_.scratch(plain(Type::f32), {divide_up(count, height), 2 * pitch});
    const Kernels& kernels = layer_.kernels;
    layer_.add([=, &kernels, from = *source, to = *destination](const Workspace& workspace) {
      const int64_t grain = divide_up(kThreadGrain / 4, pitch);
      workspace.pool.for_ranges(buffers.shape[0], grain, [&](int64_t begin, int64_t end) {
        float* values = reinterpret_cast<float*>(workspace.address(buffers)) + begin * 2 * pitch;
        for (int64_t first = begin * height; first < std::min(end * height, count);
             first += height) {
          const int64_t rows = std::min(height, count - first);
          kernels.widen(block(workspace, from, first, rows), from.coding, values);
          body(workspace, values, first, rows, values + pitch);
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
  const int64_t length = rows.length();
  const bool logarithm = layer.record.integer("log", 0, 1);
  const Kernels& kernels = layer.kernels;
  rows.transform(
      rows.shape(), length,
      [=, &kernels](const Workspace&, float* values, int64_t, int64_t count, float* spare) {
        float* const end = values + count * length;
        for (float* row = values; row < end; row += length) {
          const float top = largest(row, length);
          for (int64_t i = 0; i < length; ++i) row[i] -= top;
        }
        float* powers = logarithm ? spare : values;
        if (logarithm) std::copy(values, end, powers);
        kernels.activate({Function::exp, 0, 0}, powers, count * length);
        for (float* row = values; row < end; row += length, powers += length) {
          float total[1 + kRowSlack] = {sum_of(powers, length)};
          if (logarithm) kernels.activate({Function::log, 0, 0}, total, 1);
          const float factor = logarithm ? 1 : 1 / total[0], shift = logarithm ? total[0] : 0;
          for (int64_t i = 0; i < length; ++i) row[i] = row[i] * factor - shift;
        }
      });
}

void build_norm(LayerBuilder& layer) {
  Rows rows(layer);
  const int64_t length = rows.length();
  const bool centre = layer.record.integer("centre", 0, 1);
  const float epsilon = layer.record.real("epsilon");
  const View scale = rows.parameter(1), bias = rows.parameter(2);
  const Kernels& kernels = layer.kernels;
  rows.transform(rows.shape(), length,
                 [=, &kernels](const Workspace& workspace, float* values, int64_t first,
                               int64_t count, float* spare) {
                   for (float* row = values; row < values + count * length; row += length) {
                     const float mean = centre ? sum_of(row, length) / float(length) : 0;
                     const float squares =
                         sum_of(row, length, [=](float x) { return (x - mean) * (x - mean); });
                     const float factor = 1 / std::sqrt(squares / float(length) + epsilon);
                     for (int64_t i = 0; i < length; ++i) row[i] = (row[i] - mean) * factor;
                   }
                   kernels.widen(Rows::block(workspace, scale, first, count), scale.coding, spare);
                   kernels.combine(Operator::mul, values, spare, count * length);
                   kernels.widen(Rows::block(workspace, bias, first, count), bias.coding, spare);
                   kernels.combine(Operator::add, values, spare, count * length);
                 });
}

void build_reduce(LayerBuilder& layer) {
  using Reducer = float (*)(const float*, int64_t);
  const auto reducer = layer.choice<Reducer>(
      "function",
      {{"sum", sum_of},
       {"mean", [](const float* row, int64_t n) { return sum_of(row, n) / float(n); }},
       {"max", largest},
       {"min", [](const float* row, int64_t n) { return *std::min_element(row, row + n); }},
       {"l2", [](const float* row, int64_t n) {
          return std::sqrt(sum_of(row, n, [](float x) { return x * x; }));
        }}});
  Rows rows(layer);
  const int64_t length = rows.length();
  Dims reduced = rows.shape();
  for (int64_t axis : layer.record.ints("axes", 0, kMaxRank)) reduced[axis] = 1;
  rows.transform(reduced, 1, [=](const Workspace&, float* values, int64_t, int64_t count, float*) {
    for (int64_t row = 0; row < count; ++row) values[row] = reducer(values + row * length, length);
  });
}

}  // namespace knapper
