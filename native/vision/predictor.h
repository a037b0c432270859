// From a frame to a model's inputs, and from its outputs to results. One thread uses it at a time.
// Once it has seen a frame, further ones of that size need no new memory, but for larger masks.
#pragma once

#include "vision/resizer.h"
#include "vision/results.h"

namespace knapper::vision {

// Negative for the recipe's own.
struct Thresholds {
  float confidence = -1, iou = -1;
};

class Predictor {
 public:
  explicit Predictor(const Program& program) : input_(program), resizer_(input_) {}
  Predictor(const Predictor&) = delete;

  // It is read on first use, since a model without one can still take frames.
  const std::shared_ptr<const Recipe>& recipe(const Program& program);
  void share_recipe(std::shared_ptr<const Recipe> recipe) { recipe_ = std::move(recipe); }

  Placement place(Size frame) const { return {frame, input_.size, input_.resizing}; }
  int grey() const {
    return input_.resizing.mode == Resizing::crop ? 0 : int(input_.resizing.amount);
  }
  // Returns the size of what the model is shown: the frame, or the part within its corners.
  Size set_frame(Context& context, const Frame& frame);
  void decode(Context& context, Size frame, Thresholds thresholds, Results& results);
  void decode(const Program& program, const Arrays& outputs, Size frame, Thresholds thresholds,
              Results& results);

 private:
  const PictureInput input_;
  Resizer resizer_;
  std::shared_ptr<const Recipe> recipe_;
  std::optional<Decoding> decoding_;
  MaskMaker masks_;
  std::vector<Byte> crop_;
};

}  // namespace knapper::vision
