#include "runtime/elementwise.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "runtime/block_stage.h"

namespace knapper {
namespace {

// Shorter rows than these are joined before a kernel sees them.
constexpr int64_t kShortestPass = 8, kShortestStream = 16, kShortestMap = 32;
constexpr int64_t kWorthMapping = 1024;  // elements
constexpr int kNoneRepeats = LoopNest::kMaxOperands;

// Rows of Size to 2 * Size bytes, as two moves that may overlap: a call would cost more.
template <int Size>
void copy_short_rows(Block to, Block from, int64_t bytes) {
  for (int64_t row = 0; row < to.rows; ++row, to.data += to.row_step, from.data += from.row_step) {
    Byte head[Size], tail[Size];  // a damaged file can make the two sides overlap
    std::memcpy(head, from.data, Size);
    std::memcpy(tail, from.data + bytes - Size, Size);
    std::memcpy(to.data, head, Size);
    std::memcpy(to.data + bytes - Size, tail, Size);
  }
}

template <int Size>
void copy_strided(Block to, Block from) {
  for (int64_t row = 0; row < to.rows; ++row, to.data += to.row_step, from.data += from.row_step) {
    for (int64_t col = 0; col < to.cols; ++col) {
      std::memmove(to.data + col * to.col_step, from.data + col * from.col_step, Size);
    }
  }
}

// Between uint8 and int8 codes of one scale.
void flip_signs(Block to, Block from) {
  for (int64_t row = 0; row < to.rows; ++row, to.data += to.row_step, from.data += from.row_step) {
    if (to.col_step == 1 && from.col_step == 1) {
      for (int64_t col = 0; col < to.cols; ++col) to.data[col] = from.data[col] ^ 0x80;
      continue;
    }
    for (int64_t col = 0; col < to.cols; ++col) {
      to.data[col * to.col_step] = from.data[col * from.col_step] ^ 0x80;
    }
  }
}

int32_t code_of(float value, const Coding& coding) {
  const float steps = std::fmax(-256.0f, std::fmin(256.0f, value * (1 / coding.scale)));
  return std::clamp(int32_t(std::lrintf(steps)) + coding.zero_point, -128, 127);
}

// The views are the destination, the source, and an operand for each operator.
struct Formula {
  std::vector<View> views;
  std::vector<Operator> operators;
  Activation activation;

  Type type(int view) const { return views[view].coding.type; }

  // The general way, with a pass over float32 values for each term.
  void compute(const Kernels& kernels, const Block* blocks) const {
    alignas(64) float values[LoopNest::kBlockSize + kRowSlack];
    alignas(64) float operands[LoopNest::kBlockSize + kRowSlack];
    const int64_t count = blocks[0].rows * blocks[0].cols;
    kernels.widen(blocks[1], views[1].coding, values);
    for (size_t i = 0; i < operators.size(); ++i) {
      kernels.widen(blocks[2 + i], views[2 + i].coding, operands);
      kernels.combine(operators[i], values, operands, count);
    }
    if (activation.function != Function::none) kernels.activate(activation, values, count);
    kernels.narrow(values, views[0].coding, blocks[0]);
  }
};

bool is_one_value(const View& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.steps[axis]) return false;
  }
  return true;
}

// A step that calls body(blocks), all of whose rows are dense or repeat one value.
template <class Body>
Step on_dense_rows(const Kernels& kernels, LoopNest nest, int64_t shortest_row, int first_repeating,
                   Body body) {
  return [=, &kernels, nest = std::move(nest)](const Workspace& workspace) {
    nest.run(workspace, [&](const Block* blocks) {
      const BlockStage stage(kernels, nest, blocks, shortest_row, first_repeating);
      body(stage.blocks());
      stage.finish();
    });
  };
}

// What the formula makes of each code of one view, while the others hold one value.
ByteMap tabulate(const Kernels& kernels, const Formula& formula, size_t varying,
                 const Workspace& workspace) {
  ByteMap map;
  Byte codes[256];
  std::iota(codes, codes + 256, Byte(0));
  Block blocks[LoopNest::kMaxOperands] = {{map.table, 1, 256, 0, 1}};
  for (size_t v = 1; v < formula.views.size(); ++v) {
    blocks[v] = {v == varying ? codes : workspace.address(formula.views[v]), 1, 256, 0,
                 v == varying};
  }
  formula.compute(kernels, blocks);
  map.shift = int8_t(map.table[0]);
  map.only_shifts = std::all_of(codes, codes + 256, [&](Byte code) {
    return int8_t(map.table[code]) == std::clamp(int8_t(code) + map.shift, -128, 127);
  });
  return map;
}

// A function of one 8-bit tensor has only 256 cases.
Step as_map(const Kernels& kernels, const Formula& formula) {
  const std::vector<View>& views = formula.views;
  const size_t varying =
      std::find_if_not(views.begin() + 1, views.end(), is_one_value) - views.begin();
  if (varying == views.size() ||
      !std::all_of(views.begin() + varying + 1, views.end(), is_one_value) ||
      views[0].item_size() != 1 || views[varying].item_size() != 1 ||
      views[0].count() < kWorthMapping) {
    return nullptr;
  }
  const LoopNest nest({views[0], views[varying]});
  return [=, &kernels](const Workspace& workspace) {
    const ByteMap map = tabulate(kernels, formula, varying, workspace);
    nest.run(workspace, [&](const Block* blocks) {
      const BlockStage stage(kernels, nest, blocks, kShortestMap, kNoneRepeats);
      kernels.rows->map_bytes(stage.blocks()[0], stage.blocks()[1], map);
      stage.finish();
    });
  };
}

// A step that calls kernel(stream), unless the source has to be broadcast along its rows.
template <class Kernel>
Step as_stream(const Kernels& kernels, const std::vector<View>& views, Kernel kernel) {
  LoopNest nest(views);
  if (nest.repeats_along_rows(1)) return nullptr;
  std::array<Coding, LoopNest::kMaxOperands> codings{};
  for (size_t v = 0; v < views.size(); ++v) codings[v] = views[v].coding;
  return on_dense_rows(kernels, std::move(nest), kShortestStream, 2,
                       [=](const Block* blocks) { kernel(Stream{blocks, codings.data()}); });
}

bool is_among(Type type, std::initializer_list<Type> types) {
  return std::find(types.begin(), types.end(), type) != types.end();
}

Step as_conversion(const Kernels& kernels, const Formula& formula) {
  if (!formula.operators.empty() || formula.activation.function != Function::none) return nullptr;
  for (const View& view : formula.views) {
    if (!is_among(view.coding.type, {Type::f32, Type::f16, Type::i8})) return nullptr;
  }
  return as_stream(kernels, formula.views, kernels.rows->convert);
}

// An input's (x - mean) / std, where either may be missing.
Step as_normalization(const Kernels& kernels, const Formula& formula) {
  static constexpr float kNeutral[] = {0, 1};
  if (formula.activation.function != Function::none ||
      !is_among(formula.type(0), {Type::i8, Type::f16}) ||
      !is_among(formula.type(1), {Type::f32, Type::u8})) {
    return nullptr;
  }
  std::vector<View> views = {formula.views[0], formula.views[1]};
  size_t used = 0;
  for (const Operator op : {Operator::sub, Operator::div}) {
    const bool given = used < formula.operators.size() && formula.operators[used] == op;
    const View neutral = view_of(kNeutral + (op == Operator::div), plain(Type::f32), {});
    views.push_back(given ? formula.views[2 + used++] : neutral.broadcast(views[0].shape));
    if (views.back().coding.type != Type::f32) return nullptr;
  }
  if (used < formula.operators.size()) return nullptr;
  return as_stream(kernels, views, kernels.rows->normalize);
}

Step as_binary(const Kernels& kernels, const Formula& formula) {
  const Type type = formula.type(0);
  const Activation activation = formula.activation;
  const bool clips = activation.function == Function::clip;
  if (formula.operators.size() != 1 || !is_among(type, {Type::i8, Type::f16}) ||
      formula.type(1) != type || formula.type(2) != type ||
      (!clips && activation.function != Function::none)) {
    return nullptr;
  }
  const Operator op = formula.operators[0];
  if (op != Operator::add && op != Operator::sub && op != Operator::mul) return nullptr;
  const auto codes = code_range(activation, formula.views[0].coding);
  const float low = clips ? activation.alpha : -INFINITY, high = clips ? activation.beta : INFINITY;
  const auto kernel = [=, rows = kernels.rows](const Stream& stream) {
    if (type == Type::i8) return rows->combine_i8(stream, op, codes.first, codes.second);
    rows->combine_f16(stream, op, low, high);
  };
  const std::vector<View>& views = formula.views;
  const Step step = as_stream(kernels, views, kernel);
  if (step || op == Operator::sub) return step;
  return as_stream(kernels, {views[0], views[2], views[1]}, kernel);
}

}  // namespace

std::pair<int32_t, int32_t> code_range(const Activation& activation, const Coding& coding) {
  if (activation.function != Function::clip) return {-128, 127};
  const int32_t high = code_of(activation.beta, coding);
  return {std::min(code_of(activation.alpha, coding), high), high};
}

void copy_block(const Block& to, const Block& from, int64_t size) {
  if (to.cols > 1 && (to.col_step != size || from.col_step != size)) {
    if (size == 1) return copy_strided<1>(to, from);
    return size == 2 ? copy_strided<2>(to, from) : copy_strided<4>(to, from);
  }
  const int64_t bytes = to.cols * size;
  if (bytes <= 2) return copy_short_rows<1>(to, from, bytes);
  if (bytes <= 4) return copy_short_rows<2>(to, from, bytes);
  if (bytes <= 8) return copy_short_rows<4>(to, from, bytes);
  if (bytes <= 16) return copy_short_rows<8>(to, from, bytes);
  if (bytes <= 32) return copy_short_rows<16>(to, from, bytes);
  if (bytes <= 64) return copy_short_rows<32>(to, from, bytes);
  if (bytes <= 128) return copy_short_rows<64>(to, from, bytes);
  for (int64_t row = 0; row < to.rows; ++row) {
    std::memmove(to.data + row * to.row_step, from.data + row * from.row_step, bytes);
  }
}

Step make_arithmetic(const Kernels& kernels, const View& destination, const View& source,
                     const std::vector<Term>& terms, Activation activation) {
  Formula formula = {{destination, source.broadcast(destination.shape)}, {}, activation};
  for (const Term& term : terms) {
    formula.views.push_back(term.operand.broadcast(destination.shape));
    formula.operators.push_back(term.op);
  }
  for (const auto shortcut : {as_map, as_conversion, as_normalization, as_binary}) {
    if (Step step = shortcut(kernels, formula)) return step;
  }
  return on_dense_rows(kernels, LoopNest(formula.views), kShortestPass, 1,
                       [=, &kernels](const Block* blocks) { formula.compute(kernels, blocks); });
}

Step make_copy(const Kernels& kernels, const View& destination, const View& source) {
  if (!same_coding(as_signed(destination.coding), as_signed(source.coding))) {
    return make_arithmetic(kernels, destination, source, {});
  }
  if (destination.coding.type != source.coding.type) {
    return [nest = LoopNest({destination, source})](const Workspace& workspace) {
      nest.run(workspace, [](const Block* blocks) { flip_signs(blocks[0], blocks[1]); });
    };
  }
  return [&kernels, nest = LoopNest({destination, source})](const Workspace& workspace) {
    const int64_t size = nest.view(0).item_size();
    nest.run(workspace,
             [&](const Block* blocks) { move_block(kernels, blocks[0], blocks[1], size); });
  };
}

}  // namespace knapper
