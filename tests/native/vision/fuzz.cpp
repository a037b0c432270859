// Usage: fuzz FIRST_SEED COUNT decoders|frames LIST
// LIST is JSON. It names models, and has each decoder's proper recipe and outputs.
// It prints how many cases gave results, or how many frames were taken.
#include <algorithm>
#include <cfloat>
#include <numeric>
#include <random>

#include "../fuzzing.h"
#include "c_api/handles.h"
#include "vision/json.h"

using namespace knapper;
using namespace knapper::vision;

#define CHECK(claim) ((claim) ? void() : (std::fprintf(stderr, "not so: %s\n", #claim), abort()))

struct Dice {
  explicit Dice(uint64_t seed) : random(seed) {}

  int below(size_t limit) { return int(random() % limit); }
  bool one_in(int count) { return !below(count); }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  float hostile() {
    return pick<float>({NAN, -NAN, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, 65504, 3e9f, -3e9f,
                        1e-42f, 0, 0.9f, 1, -1, 300});
  }
  int side() { return one_in(4) ? 1 + below(3) : 2 + 2 * below(30); }

  std::mt19937_64 random;
};

// An output in a buffer of exactly its size, so that a read beyond it is noticed.
struct Output {
  std::vector<int64_t> shape;
  const File* source;  // float32 values, which repeat if the shape has grown
  bool is_whole;
  File bytes = {};

  Array stored(Dice& dice, bool is_retyped);
};

template <class T>
void put(Byte* place, double value, double low, double high) {
  const T typed = T(value >= low ? std::min(value, high) : low);
  std::memcpy(place, &typed, sizeof typed);
}

void store(const Array& array, float value, Byte* place) {
  const double code = std::nearbyint(value / array.scale) + array.zero_point;
  if (array.element == Element::float32) return void(std::memcpy(place, &value, 4));
  if (array.element == Element::float16)
    return put<uint16_t>(place, float_to_half(value), 0, 65535);
  if (array.element == Element::int8) return put<int8_t>(place, code, -128, 127);
  if (array.element == Element::int16) return put<int16_t>(place, code, -32768, 32767);
  if (array.element == Element::int32) return put<int32_t>(place, code, INT32_MIN, INT32_MAX);
  if (array.element == Element::int64) return put<int64_t>(place, code, -9e18, 9e18);
  if (array.element == Element::float64) return put<double>(place, value, -1e300, 1e300);
  put<uint8_t>(place, code, 0, 255);
}

Array Output::stored(Dice& dice, bool is_retyped) {
  Array array;
  array.element = is_whole ? Element::int64 : Element::float32;
  if (is_retyped) {
    array.element = dice.one_in(3) ? Element(dice.below(int(Element::other)))
                                   : dice.pick({Element::float16, Element::int8, Element::int16});
  }
  if (about(array.element).size <= 2 && !is_real(array.element) && !dice.one_in(8)) {
    array.is_coded = true, array.zero_point = dice.pick({-128, 0, 127});
    array.scale = dice.pick({1 / 255.0f, 1 / 255.0f, 0.1f, 2.0f, 1e-38f, 3e38f});
  }
  array.rank = int(shape.size());
  std::copy(shape.begin(), shape.end(), array.shape);
  std::vector<int> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (array.rank > 2 && dice.one_in(3))  // channels innermost
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  int64_t size = about(array.element).size;
  for (int axis : order) array.steps[axis] = size, size *= shape[axis];
  bytes = File(size_t(size));
  array.data = bytes.data();

  // Some values are struck, or all those at one index, such as each box's width.
  const int axis = array.rank && dice.one_in(2) ? dice.below(array.rank) : -1;
  const int64_t index = axis < 0 || !shape[axis] ? 0 : dice.below(shape[axis]) % dice.pick({8, 99});
  const int rarity = dice.pick({0, 0, 0, 0, 1, 7, 500});
  const float struck = dice.hostile();
  const auto* values = reinterpret_cast<const float*>(source->data());
  const int64_t count = array.count(), known = int64_t(source->size() / 4);
  Byte* place = bytes.data();
  for (int64_t i = 0, at[kMaxRank] = {}; i < count; ++i) {
    const bool is_hit = axis >= 0 && at[axis] == index;
    store(array,
          is_hit                      ? struck
          : rarity && i % rarity == 0 ? dice.hostile()
                                      : values[i % known],
          place);
    for (int turning = array.rank - 1; turning >= 0; at[turning--] = 0) {
      place += array.steps[turning];
      if (++at[turning] < array.shape[turning]) break;
      place -= array.steps[turning] * array.shape[turning];
    }
  }
  return array;
}

void reshape(std::vector<Output>& outputs, Dice& dice) {
  const int chosen = dice.below(outputs.size()), kind = dice.below(10);
  std::vector<int64_t>& shape = outputs[chosen].shape;
  if (kind == 0) return void(outputs.erase(outputs.begin() + chosen));
  if (kind == 1) return outputs.push_back(Output(outputs[chosen]));
  if (kind == 2) return std::swap(outputs[chosen], outputs[dice.below(outputs.size())]);
  if (kind == 3 && shape.size() < kMaxRank)
    return void(shape.insert(shape.begin() + dice.below(shape.size() + 1), 1));
  if (shape.empty()) return;
  const int axis = dice.below(shape.size());
  if (kind == 4) return void(shape.erase(shape.begin() + axis));
  if (kind == 5) return std::swap(shape[axis], shape[dice.below(shape.size())]);
  const int64_t old = shape[axis];
  shape[axis] = dice.pick<int64_t>({0, 1, old + 1, old / 2, std::max<int64_t>(old - 1, 0)});
  for (Output& other : outputs) {  // so that they still fit each other
    if (kind > 6 && old > 1)
      std::replace(other.shape.begin(), other.shape.end(), old, int64_t(shape[axis]));
  }
}

void damage(std::string& json, const std::string& other, Dice& dice) {
  if (json.empty()) return;
  const size_t at = dice.below(json.size());
  const int kind = dice.below(12);
  if (kind == 0) return json.resize(at);
  if (kind == 1) return void(json[at] = dice.pick({'"', '\\', '[', '}', ',', '\0', '\xff'}));
  if (kind == 2) return void(json.insert(at, dice.pick({"\\u00", "\\ud800", "{\"\":", "]"})));
  if (kind == 3) return void(json.insert(json.find(':') + 1, 100000, '['));
  if (kind == 4) return void(json = other);
  const size_t start = json.find_first_of(":[", at);
  if (start == json.npos) return;
  const size_t end = std::min(json.find_first_of(",]}", start), json.size());
  json.replace(start + 1, end - start - 1,
               dice.pick({"0", "1", "2", "-1", "0.5", "1e308", "-1e308", "1e999", "4294967296",
                          "NaN", "null", "true", "\"\"", "[]", "[0,0]", "[1e9,3]", "{}"}));
}

// Reads all that a result points to.
void check(const knapper_result& result, Size frame) {
  const auto read = [](const void* data, size_t size) {
    if (size)
      CHECK(File(static_cast<const Byte*>(data), static_cast<const Byte*>(data) + size).data());
  };
  CHECK(std::isfinite(result.score) && result.score >= 0 && *result.label);
  for (int i = 0; result.box && i < 4; ++i)
    CHECK(result.box[i] >= 0 && result.box[i] <= (i % 2 ? frame.height : frame.width));
  for (int i = 0; result.corners && i < 8; ++i) CHECK(std::isfinite(result.corners[i]));
  const auto [left, top, width, height] = result.mask_region;
  CHECK(std::min({left, top, width, height}) >= 0);
  CHECK(left + width <= frame.width && top + height <= frame.height);
  read(result.mask, size_t(width) * height);
  read(result.keypoints, 3 * sizeof(float) * result.keypoint_count);
  read(result.embedding, sizeof(float) * result.embedding_size);
  read(result.picture,
       size_t(result.picture_width) * result.picture_height * result.picture_channels);
  read(result.text, result.text ? std::strlen(result.text) + 1 : 0);
}

class Fuzzer {
 public:
  explicit Fuzzer(const char* list) {
    const File text = read_file(list);
    seeds_ = Json::parse(std::string(text.begin(), text.end()));
    knapper_options options = KNAPPER_OPTIONS_INIT;
    options.threads = 1;
    for (const Json& path : seeds_["models"].items)
      CHECK(!knapper_load(path.text.c_str(), &options, &models_.emplace_back()));
    for (const Json& path : seeds_["arrays"].items) arrays_.push_back(read_file(path.text));
  }
  ~Fuzzer() { std::for_each(models_.begin(), models_.end(), knapper_free); }

  bool decode(uint64_t seed) {
    Dice dice(seed);
    const std::vector<Json>& forms = seeds_["forms"].items;
    const Json& form = forms[seed % forms.size()];
    knapper_model* model =
        models_[dice.one_in(20) ? dice.below(models_.size()) : int(form["model"].number)];
    auto& program = const_cast<Program&>(model->context()->program());
    program.recipe = form["recipe"].text, program.metadata = form["metadata"].text;
    while (dice.one_in(4)) {
      damage(program.metadata.empty() || dice.one_in(2) ? program.recipe : program.metadata,
             forms[dice.below(forms.size())]["recipe"].text, dice);
    }
    std::vector<Output> outputs;
    for (const Json& each : form["outputs"].items) {
      const std::vector<double> shape = each["shape"].numbers();
      outputs.push_back({{shape.begin(), shape.end()},
                         &arrays_[size_t(each["array"].number)],
                         each["is_whole"].number != 0});
    }
    Predictor predictor(program);
    Results results;
    bool found = false;
    for (int turn = 0; turn < 2; ++turn) {  // the second meets what the first left behind
      while (!outputs.empty() && dice.one_in(4)) reshape(outputs, dice);
      Size frame = {dice.side(), dice.side()};
      if (dice.one_in(100)) frame = dice.pick<Size>({{1, kLargestSide}, {kLargestSide, 1}});
      const Thresholds thresholds = {dice.one_in(20) ? 0 : dice.pick({-1.0f, -1.0f, 0.3f, 1.0f}),
                                     dice.pick({-1.0f, 0.0f, 1.0f})};
      const knapper_status status = guarded([&] {
        Arrays arrays;
        const bool is_retyped = dice.one_in(2);
        for (Output& each : outputs) arrays.add(each.stored(dice, is_retyped && !dice.one_in(4)));
        predictor.decode(program, arrays, frame, thresholds, results);
        for (const knapper_result& result : results.list) check(result, frame), found = true;
      });
      CHECK(status != KNAPPER_ERROR_INTERNAL);
    }
    return found;
  }

  bool show_frame(uint64_t seed) {
    Dice dice(seed);
    knapper_frame frame = KNAPPER_FRAME_INIT;
    frame.format = dice.below(5), frame.width = dice.side(), frame.height = dice.side();
    float corners[8];
    if (dice.one_in(4)) {
      for (float& each : corners) each = dice.one_in(20) ? dice.hostile() : dice.below(30) - 5.0f;
      if (dice.one_in(10)) std::fill_n(corners, 8, dice.hostile());
      frame.corners = corners;
    } else if (dice.one_in(20)) {
      (dice.one_in(2) ? frame.width : frame.height) = kLargestSide - dice.below(2);
    }
    const int row = frame.width * (frame.format <= KNAPPER_BGR ? 3 : 1);
    frame.stride = dice.one_in(2) ? 0 : row + dice.below(9);
    const int stride = frame.stride ? frame.stride : row;
    size_t size = stride * (frame.height - 1) + row;
    if (frame.format >= KNAPPER_NV12) {
      frame.chroma_offset = dice.one_in(2) ? 0 : uint32_t(size) + dice.below(9);
      size = frame.chroma_offset ? frame.chroma_offset : stride * frame.height;
      size += stride * std::max(frame.height / 2 - 1, 0) + row;
    }
    const File pixels(dice.one_in(10) ? dice.below(size) : size, Byte(dice.below(256)));
    frame.data = pixels.data(), frame.size = pixels.size();
    while (dice.one_in(4)) {
      int32_t& field = *dice.pick({&frame.format, &frame.width, &frame.height, &frame.stride,
                                   reinterpret_cast<int32_t*>(&frame.chroma_offset)});
      const auto near = [&](uint32_t step) { return int32_t(uint32_t(field) + step); };
      field = dice.pick({near(1), near(2), near(~0u), 0, -1, 32768, INT32_MAX, INT32_MIN});
    }
    knapper_model* model = models_[1 + dice.below(models_.size() - 1)];  // the first is slow
    const_cast<Program&>(model->context()->program()).recipe =
        R"({"decoder": "picture", "limit": 1})";
    knapper_region source, target;
    if (!knapper_place(model, frame.width, frame.height, &source, &target, nullptr)) {
      CHECK(std::min({source.left, source.top, source.width - 1, source.height - 1}) >= 0);
      CHECK(source.left + source.width <= frame.width);
      CHECK(source.top + source.height <= frame.height);
    }
    const knapper_status status = knapper_set_frame(model, &frame);
    CHECK(status == KNAPPER_OK || status == KNAPPER_ERROR_ARGUMENT);
    knapper_pool* pool;  // which reads a copy
    if (dice.one_in(20) && !knapper_pool_create(model, &pool)) {
      if (!knapper_pool_submit_frame(pool, &frame))
        CHECK(knapper_pool_collect(pool) != KNAPPER_ERROR_INTERNAL);
      knapper_pool_free(pool);
    }
    return status == KNAPPER_OK;
  }

 private:
  Json seeds_;
  std::vector<knapper_model*> models_;
  std::vector<File> arrays_;
};

int main(int, char** argv) {
  Fuzzer fuzzer(argv[4]);
  const bool decodes = std::string(argv[3]) == "decoders";
  return campaign(argv[1], argv[2], [&](uint64_t seed) {
    return decodes ? fuzzer.decode(seed) : fuzzer.show_frame(seed);
  });
}
