#include "vision/predictor.h"

#include <algorithm>

#include "vision/suppression.h"

namespace knapper::vision {
namespace {

constexpr size_t kUsualCandidates = 4096, kUsualExtras = 1 << 16;
constexpr float kMisreadScore = 1.5f;  // no rounding takes a probability that far

// Older models take a third value: the scale after the input's size, 1 after the picture's.
void set_side_input(Context& context, int index, const Placement& placement) {
  const Port& port = context.program().inputs[index];
  const Size size = port.side == "picture_size" ? placement.frame : placement.input;
  double row[] = {double(size.height), double(size.width), 1};
  if (port.side == "scale") row[0] = placement.scale.y, row[1] = placement.scale.x;
  if (port.side == "input_size") row[2] = std::min(placement.scale.x, placement.scale.y);
  if (port.side == "input_extent") std::swap(row[0], row[1]);
  require(port.shape.size() == 2 && port.shape[1] <= 3,
          "a frame's size gives no values for one of its inputs");
  std::vector<float> values;
  for (int64_t i = 0; i < port.shape[0]; ++i) values.insert(values.end(), row, row + port.shape[1]);
  context.set_input(index, values.data(), values.size() * sizeof(float), Element::float32, 0);
}

}  // namespace

const std::shared_ptr<const Recipe>& Predictor::recipe(const Program& program) {
  if (!recipe_) recipe_ = std::make_shared<Recipe>(program);
  return recipe_;
}

Size Predictor::set_frame(Context& context, const Frame& given) {
  const Program& program = context.program();
  const bool reads_text = given.has_corners && !program.recipe.empty() &&
                          (recipe(program)->decoder == "ppocr-rec" || recipe_->decoder == "lprnet");
  const Frame frame = given.has_corners ? cut_out(given, reads_text, crop_) : given;
  const Placement placement = place(frame.size);
  const int64_t size = input_.size.count() * input_.channels;
  Byte* pixels = context.pixels(input_.index);
  resizer_.draw(frame, placement, pixels);
  for (int64_t copy = 1; copy < input_.batch; ++copy)
    std::copy_n(pixels, size, pixels + copy * size);
  context.take_pixels(input_.index);
  for (int index = 0; index < int(program.inputs.size()); ++index) {
    if (!program.inputs[index].side.empty()) set_side_input(context, index, placement);
  }
  return frame.size;
}

void Predictor::decode(Context& context, Size frame, Thresholds thresholds, Results& results) {
  results.list.clear();
  Arrays outputs;
  for (size_t i = 0; i < context.program().outputs.size(); ++i)
    outputs.add({context, int(i), input_.batch});
  decode(context.program(), outputs, frame, thresholds, results);
}

void Predictor::decode(const Program& program, const Arrays& outputs, Size frame,
                       Thresholds thresholds, Results& results) {
  const Decoder decoder = decoder_named(*recipe(program));
  if (!decoding_) {
    decoding_.emplace(Decoding{*recipe_, input_});
    decoding_->candidates.reserve(kUsualCandidates);
    decoding_->extras.reserve(kUsualExtras);
  }
  Decoding& decoding = *decoding_;
  const Placement placement = place(frame);
  decoding.confidence = thresholds.confidence < 0 ? recipe_->confidence : thresholds.confidence;
  if (input_.tells_scale) decoding.given_scale = placement.scale;
  decoding.candidates.clear(), decoding.extras.clear(), decoding.text.clear();
  // A host layer's outputs may have another form on each run, and lie elsewhere.
  decoding.kind = Kind::boxes, decoding.planes = {}, decoding.extra_count = 0;
  decoding.is_final = decoding.is_ordered = false;

  decoder(outputs, decoding);
  for (const Candidate& each : decoding.candidates) {
    if (each.score > kMisreadScore) mismatch();
  }
  keep_the_best(decoding, thresholds.iou < 0 ? recipe_->iou : thresholds.iou);
  results.fill(decoding, placement, masks_);
}

}  // namespace knapper::vision
