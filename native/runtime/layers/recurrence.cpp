// An LSTM or a GRU. Sums and states are stored in float16, and the gates are computed in float32.
#include <algorithm>

#include "runtime/layers/filter.h"
#include "runtime/layers/layers.h"
#include "runtime/layers/packing.h"

namespace knapper {
namespace {

constexpr Coding kHalf = plain(Type::f16);
constexpr int64_t kProjectedRows = 48;  // at a time
constexpr Activation kSigmoid = {Function::sigmoid, 0, 0}, kTanh = {Function::tanh, 0, 0};

// Rows times some of the rows of a weight matrix, plus their bias.
class GateProduct {
 public:
  GateProduct(LayerBuilder& layer, const Tensor& weights, int64_t direction, int64_t first,
              int64_t channels, int64_t first_bias)
      : kernel_(&layer.kernels.gemm_f16),
        channels_(channels),
        depth_(weights.shape[2]),
        epilogue_(make_epilogue(layer.heap, kHalf, {}, kNoActivation, kHalf)) {
    const PanelLayout layout(*kernel_, channels, 1, depth_);
    panels_ = layer.packed(layout.size(), [&](Byte* panels) {
      const Byte* rows = weights.values() + (direction * weights.shape[1] + first) * depth_ * 2;
      for (int64_t c = 0; c < channels; ++c) layout.pack(panels, c, 0, rows + c * depth_ * 2, 2, 0);
    });
    const Tensor& biases = layer.constant(3);
    const Byte* own = biases.values() + (direction * biases.shape[1] + first_bias + first) * 2;
    float* bias = layer.heap.allocate<float>(round_up(channels, 64));
    for (int64_t c = 0; c < channels; ++c)
      bias[c] = half_to_float(unaligned<uint16_t>(own + c * 2));
    bias_ = bias;
  }

  // `staged` has room for the rows as the kernel's operands.
  void run(Byte* rows, int64_t count, Byte* staged, Byte* sums, int64_t pitch) const {
    if (kernel_->stage) {
      kernel_->stage({rows, count, depth_, depth_ * 2, 2}, staged);
      rows = staged;
    }
    Byte *sources[kProjectedRows], *outputs[kProjectedRows];
    for (int64_t i = 0; i < count; ++i) {
      sources[i] = rows + i * depth_ * kernel_->operand_size;
      outputs[i] = sums + i * pitch;
    }
    const int64_t offset = 0;
    kernel_->run({sources, outputs, int(count), &offset, 1, depth_, panels_, 0, channels_, bias_,
                  nullptr, &epilogue_});
  }

 private:
  const GemmKernel* kernel_;
  int64_t channels_, depth_;
  Epilogue epilogue_;
  const Byte* panels_;
  const float* bias_;
};

// One direction of the layer, which takes one sequence of the batch at a time.
struct Stepper {
  const Kernels& kernels;
  bool late_reset;
  int64_t size;
  GateProduct of_input;
  std::vector<GateProduct>
      of_hidden;  // a GRU has one for its two gates, and one for the fresh state

  // What a step works in.
  struct Room {
    float *gates, *fresh, *spare;
    Byte *staged, *sums;
  };

  void read(Byte* stored, int64_t count, float* values) const {
    kernels.widen({stored, 1, count, 0, 2}, kHalf, values);
  }
  void write(const float* values, Byte* stored) const {
    kernels.narrow(values, kHalf, {stored, 1, size, 0, 2});
  }

  // values = the product `index` of `hidden`
  void recall(const Room& room, int index, Byte* hidden, int64_t count, float* values) const {
    of_hidden[index].run(hidden, 1, room.staged, room.sums, 0);
    read(room.sums, count, values);
  }
  void add(const Room& room, Byte* projected, int64_t count, float* values) const {
    read(projected, count, room.spare);
    for (int64_t i = 0; i < count; ++i) values[i] += room.spare[i];
  }

  void lstm_step(const Room& room, Byte* x, Byte* hidden, Byte* memory, Byte* next) const {
    recall(room, 0, hidden, 4 * size, room.gates);
    add(room, x, 4 * size, room.gates);
    std::copy_n(room.gates + 3 * size, size, room.fresh);
    kernels.activate(kSigmoid, room.gates, 3 * size);
    kernels.activate(kTanh, room.fresh, size);
    const float *admit = room.gates, *emit = admit + size, *keep = emit + size;
    float* kept = room.spare;
    read(memory, size, kept);
    for (int64_t i = 0; i < size; ++i) kept[i] = keep[i] * kept[i] + admit[i] * room.fresh[i];
    write(kept, memory);
    kernels.activate(kTanh, kept, size);
    for (int64_t i = 0; i < size; ++i) kept[i] *= emit[i];
    write(kept, next);
  }

  void gru_step(const Room& room, Byte* x, Byte* hidden, Byte* next) const {
    recall(room, 0, hidden, 2 * size, room.gates);
    add(room, x, 2 * size, room.gates);
    kernels.activate(kSigmoid, room.gates, 2 * size);
    const float *update = room.gates, *reset = update + size;
    float* fresh = room.fresh;
    late_reset ? recall(room, 1, hidden, size, fresh) : read(hidden, size, fresh);
    for (int64_t i = 0; i < size; ++i) fresh[i] *= reset[i];
    if (!late_reset) {
      write(fresh, next);
      recall(room, 1, next, size, fresh);
    }
    add(room, x + 2 * size * 2, size, fresh);
    kernels.activate(kTanh, fresh, size);
    read(hidden, size, room.spare);
    for (int64_t i = 0; i < size; ++i) fresh[i] += update[i] * (room.spare[i] - fresh[i]);
    write(fresh, next);
  }
};

Stepper stepper_for(LayerBuilder& layer, bool is_lstm, int64_t direction) {
  const Tensor &weights = layer.constant(1), &recurrent = layer.constant(2);
  const int64_t width = recurrent.shape[1], size = recurrent.shape[2];
  Stepper cell = {layer.kernels,
                  bool(layer.record.integer("late_reset", 0, 1)),
                  size,
                  GateProduct(layer, weights, direction, 0, width, 0),
                  {}};
  cell.of_hidden.emplace_back(layer, recurrent, direction, 0, is_lstm ? width : 2 * size, width);
  if (!is_lstm) cell.of_hidden.emplace_back(layer, recurrent, direction, 2 * size, size, width);
  return cell;
}

// A float16 copy that the layer may change, with its axes in `order`.
View float16_copy(LayerBuilder& layer, size_t index, const Dims& shape, const Dims& order = {}) {
  const View given = layer.input(index);
  require(given.shape == shape, "its shapes don't agree");
  const View copy = layer.scratch(kHalf, shape, order);
  layer.copy(copy, given);
  return copy;
}

}  // namespace

void build_recurrence(LayerBuilder& layer) {
  const bool is_lstm = layer.choice<bool>("cell", {{"lstm", true}, {"gru", false}});
  const bool gives_memory = layer.record.integer("gives_memory", 0, is_lstm);
  const Dims shape = layer.input(0).shape, recurrent = layer.constant(2).shape;
  require(shape.size() == 3 && recurrent.size() == 3, "an input has the wrong rank");
  const int64_t steps = shape[0], batch = shape[1], features = shape[2];
  const int64_t directions = recurrent[0], size = recurrent[2], width = (is_lstm ? 4 : 3) * size;
  const Dims state = {directions, batch, size}, every_step = {steps, directions, batch, size};
  require(directions <= 2 && recurrent[1] == width &&
              layer.constant(1).shape == Dims{directions, width, features} &&
              layer.constant(3).shape == Dims{directions, 2 * width} &&
              layer.output().shape == (gives_memory ? state : every_step),
          "its shapes don't agree");
  for (size_t index = 1; index <= 3; ++index) {
    require(layer.constant(index).element == Element::float16, "its weights are not float16");
  }

  std::vector<Stepper> cells;
  for (int64_t each = 0; each < directions; ++each)
    cells.push_back(stepper_for(layer, is_lstm, each));
  const View x = float16_copy(layer, 0, shape, {1, 0, 2});
  const View first = float16_copy(layer, 4, state);
  const View memory = is_lstm ? float16_copy(layer, 5, state) : first;
  const View history = layer.scratch(kHalf, every_step);
  const int64_t floats = round_up(width + kRowSlack, 16) * 4;
  const int64_t staged = round_up(std::max(kProjectedRows * features, size) + kRowSlack, 16) * 4;
  const int64_t sums = round_up(width * 2, 64) + kOverRead;
  layer.reserve_local(count_of({3 * floats + staged + (1 + kProjectedRows) * sums}));

  layer.add([=](const Workspace& workspace) {
    workspace.pool.for_ranges(directions * batch, 1, [&](int64_t begin, int64_t end) {
      Byte* const local = workspace.local();
      const auto floats_at = [&](int n) { return reinterpret_cast<float*>(local + n * floats); };
      const Stepper::Room room = {floats_at(0), floats_at(1), floats_at(2), local + 3 * floats,
                                  local + 3 * floats + staged};
      Byte* const projected = room.sums + sums;
      for (int64_t run = begin; run < end; ++run) {
        const bool backwards = run >= batch;
        const Stepper& cell = cells[backwards];
        Byte* const sequence = workspace.address(x) + run % batch * steps * features * 2;
        Byte* const own_memory = workspace.address(memory) + run * size * 2;
        Byte* hidden = workspace.address(first) + run * size * 2;
        for (int64_t done = 0; done < steps; done += kProjectedRows) {
          const int64_t count = std::min(kProjectedRows, steps - done);
          const int64_t start = backwards ? steps - done - count : done;
          cell.of_input.run(sequence + start * features * 2, count, room.staged, projected, sums);
          for (int64_t i = 0; i < count; ++i) {
            const int64_t row = backwards ? count - 1 - i : i;
            Byte* const next =
                workspace.address(history) + ((start + row) * directions * batch + run) * size * 2;
            if (is_lstm) {
              cell.lstm_step(room, projected + row * sums, hidden, own_memory, next);
            } else {
              cell.gru_step(room, projected + row * sums, hidden, next);
            }
            hidden = next;
          }
        }
      }
    });
  });
  layer.copy(layer.output(), gives_memory ? memory : history);
}

}  // namespace knapper
