#include "runtime/joining.h"

#include <cmath>

namespace knapper {
namespace {

bool is_narrow(const View& view) {
  return view.coding.type == Type::i8 || view.coding.type == Type::f16;
}

bool is_laid_out_as(const View& a, const View& b) {
  if (a.space != b.space || a.shape != b.shape || a.coding.type != b.coding.type) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.steps[axis] != b.steps[axis]) return false;
  }
  return true;
}

bool overlap(const View& a, const View& b) {
  return a.space == b.space && a.offset < b.offset + b.extent() && b.offset < a.offset + a.extent();
}

int64_t tensor_at(const Record& record, const char* field, size_t index) {
  return record.ints(field, 0, INT64_MAX)[index];
}

std::optional<Follower> as_follower(LayerBuilder& first, LayerBuilder& second) {
  const std::string op = second.record.text("op");
  if (op != "add" && op != "convert") return std::nullopt;
  const View passed = first.output(), output = second.output();
  if (!is_narrow(passed) || !is_narrow(output) || passed.shape != output.shape) return std::nullopt;
  const bool is_int8 = output.coding.type == Type::i8;
  Follower follower = {output.coding, op == "add", output.coding, 0, -128, 127};
  const int64_t tensor = tensor_at(first.record, "outputs", 0);
  const size_t side = tensor_at(second.record, "inputs", 0) == tensor ? 0 : 1;
  if (side > follower.adds || tensor_at(second.record, "inputs", side) != tensor) {
    return std::nullopt;
  }
  if (!follower.adds) return follower;

  const Activation activation = second.activation();
  const bool clips = activation.function == Function::clip;
  if (!clips && activation.function != Function::none) return std::nullopt;
  const View addend = second.input(1 - side);
  if (!is_laid_out_as(addend, output) || passed.coding.type != output.coding.type) {
    return std::nullopt;
  }
  follower.addend = addend.coding;
  follower.addend_offset = addend.offset - output.offset;
  if (is_int8) {
    const auto [low, high] = code_range(activation, output.coding);
    follower.low = float(low), follower.high = float(high);
  } else {
    follower.low = clips ? activation.alpha : -INFINITY;
    follower.high = clips ? activation.beta : INFINITY;
  }
  return follower;
}

}  // namespace

bool restart_joined(LayerBuilder& first, LayerBuilder& second) {
  const std::string op = first.record.text("op");
  if (op != "conv" && op != "conv_transpose" && op != "linear") return false;
  const auto follower = as_follower(first, second);
  if (!follower) return false;
  // The planner often gives the second's output the place of the first's input.
  const View input = first.input(0), output = second.output();
  for (const View& view : {input, output}) {
    if (std::any_of(view.steps.begin(), view.steps.end(), [](int64_t s) { return s < 0; })) {
      return false;
    }
  }
  const bool copies_input = overlap(input, output);
  if (copies_input &&
      input.extent() > std::min(2 * output.count() * output.item_size(), kMaxSize)) {
    return false;
  }
  first.restart(*follower, output, copies_input);
  return true;
}

}  // namespace knapper
