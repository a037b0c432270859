// Usage: fuzz FIRST_SEED COUNT MODEL...
// Damages a model's tables, mends its checksum, and loads and runs what is left. A sanitizer is
// the judge. It prints how many loaded, and a case that crashes is repeated by its seed.
#include <knapper.h>

#include <cmath>
#include <cstring>
#include <random>

#include "fuzzing.h"

constexpr size_t kHeader = 64, kRecord = 24, kField = 40;

class Damage {
 public:
  Damage(File& file, uint64_t seed)
      : file_(file), random_(seed), records_(get<uint32_t>(24)), fields_(get<uint32_t>(28)) {}

  void strike() {
    const size_t field = any_field(), other = any_field();
    const uint64_t offset = get<uint64_t>(field + 24), count = get<uint64_t>(field + 32);
    const uint32_t type = get<uint32_t>(field + 20), kind = below(20);
    if (kind == 0)
      return put(below(kHeader + records_ * kRecord + fields_ * kField), char(random_()));
    if (kind == 1) return put(field + 32, near(count));
    if (kind == 2) return put(field, 'x');  // the field goes missing
    if (kind == 3) {
      const size_t at = kHeader + below(records_) * kRecord + 16 + 4 * below(2);
      return put(at, uint32_t(near(get<uint32_t>(at))));
    }
    if (kind < 7 || type == 2) return borrow(field, kind == 4 ? other : namesake(field));
    if (!count || offset > file_.size() || count > file_.size()) return;
    if (type == 3) return put(offset + below(below(2) ? count : 300), char(random_()));
    const size_t size = type ? 4 : 8, index = below(count) * size;
    size_t start = offset;
    if (below(2) && offset + count * size <= file_.size()) {  // equal values share their bytes
      start = file_.size();
      file_.resize(start + count * size);
      std::memcpy(&file_[start], &file_[offset], count * size);
      put(field + 24, uint64_t(start));
    }
    const float odd[] = {0, -1, 1e-38f, 3e38f, 1e-5f, 1e6f, INFINITY, NAN};
    type ? put(start + index, odd[below(8)])
         : put(start + index, near(get<uint64_t>(start + index)));
  }

  void seal() {
    put(16, uint64_t(file_.size()));
    static const auto table = [] {
      std::vector<uint32_t> entries(256);
      for (uint32_t i = 0; i < 256; ++i) {
        entries[i] = i;
        for (int bit = 0; bit < 8; ++bit)
          entries[i] = entries[i] >> 1 ^ (entries[i] & 1 ? 0xedb88320 : 0);
      }
      return entries;
    }();
    uint32_t crc = ~0u;
    const uint32_t* entries = table.data();
    for (const unsigned char *p = file_.data(), *first = p, *end = p + file_.size(); p < end; ++p) {
      if (p - first < 12 || p - first >= 16) crc = crc >> 8 ^ entries[(crc ^ *p) & 255];
    }
    put(12, ~crc);
  }

  size_t below(size_t limit) { return random_() % limit; }

 private:
  template <class T>
  T get(size_t at) const {
    T value{};
    if (at + sizeof value <= file_.size()) std::memcpy(&value, &file_[at], sizeof value);
    return value;
  }
  template <class T>
  void put(size_t at, T value) {
    if (at + sizeof value <= file_.size()) std::memcpy(&file_[at], &value, sizeof value);
  }
  size_t any_field() { return kHeader + records_ * kRecord + below(fields_) * kField; }
  size_t namesake(size_t field) {
    size_t other = field;
    for (int tries = 0; tries < 40; ++tries) {
      other = any_field();
      if (other != field && !std::memcmp(&file_[other], &file_[field], 20)) break;
    }
    return other;
  }
  void borrow(size_t field, size_t other) {
    std::memmove(&file_[field + 24], &file_[other + 24], 16);
  }
  uint64_t near(uint64_t value) {
    const uint64_t power = uint64_t(1) << below(below(2) ? 18 : 64);
    const uint64_t choices[] = {value + 1, value - 1, value * 2, value / 2, -value,    0,
                                1,         below(20), below(20), power,     power - 1, -power};
    return choices[below(std::size(choices))];
  }

  File& file_;
  std::mt19937_64 random_;
  size_t records_, fields_;
};

// Its size in bytes as float32, or 0 if that is beyond reason.
size_t size_of(const knapper_tensor_info* tensor) {
  double size = 4;
  for (int axis = 0; axis < tensor->rank; ++axis) size *= double(tensor->shape[axis]);
  return size > 0 && size < kMostBytes / 8 ? size_t(size) : 0;
}

bool has_state(const knapper_model* model) {
  for (int i = 0; i < knapper_input_count(model); ++i) {
    if (knapper_state_source(model, i) >= 0) return true;
  }
  return false;
}

bool exercise(const File& file, const char* isa, int threads) {
  knapper_options options = KNAPPER_OPTIONS_INIT;
  options.isa = isa;
  options.threads = threads;
  knapper_model* model;
  if (knapper_load_memory(file.data(), file.size(), &options, &model)) return false;
  for (int set = 0; set < knapper_shape_set_count(model); ++set) {
    knapper_select_shape_set(model, set);
    for (int i = 0; i < knapper_input_count(model); ++i) {
      const File values(size_of(knapper_input(model, i)), 0x3f);
      knapper_set_input(model, i, values.data(), values.size(), KNAPPER_FLOAT32, 0);
    }
    knapper_run(model);
    for (int i = 0; i < knapper_output_count(model); ++i) {
      File values(size_of(knapper_output(model, i)));
      knapper_get_output(model, i, values.data(), values.size(), KNAPPER_FLOAT32);
    }
    if (has_state(model)) knapper_run(model), knapper_reset_state(model);
    const File pixels(3 * 9 * 14, 0x3f);
    knapper_frame frame = KNAPPER_FRAME_INIT;
    frame.width = 14, frame.height = 9, frame.data = pixels.data(), frame.size = pixels.size();
    knapper_predict(model, &frame);
  }
  knapper_free(model);
  return true;
}

int main(int argc, char** argv) {
  std::vector<File> models;
  for (int i = 3; i < argc; ++i) models.push_back(read_file(argv[i]));
  return campaign(argv[1], argv[2], [&](uint64_t seed) {
    File file = models[seed % models.size()];
    Damage damage(file, seed);
    for (size_t count = 1 + damage.below(2) * damage.below(5); count; --count) damage.strike();
    damage.seal();
    alarm(1);  // a valid file may ask for endless work
    const char* const kernels[] = {nullptr, nullptr, "avx2", "scalar"};
    return exercise(File(file), kernels[damage.below(4)], damage.below(8) ? 1 : 2);
  });
}
