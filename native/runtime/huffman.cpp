#include "runtime/huffman.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <queue>

#include "runtime/error.h"
#include "runtime/memory.h"

namespace knapper {
namespace {

enum Form : Byte { kStored, kCoded };
constexpr int kSymbols = 256, kLongest = 13, kTableSize = 1 << kLongest;
constexpr int kStreams = 4;              // decoded in step, so that their latencies overlap
constexpr int kPerWord = 57 / kLongest;  // a word loaded at any bit holds at least 57
constexpr int64_t kPreambleSize = kSymbols / 2 + kStreams * sizeof(uint64_t);
constexpr char kDamaged[] = "its compressed weights are damaged";

using Counts = std::array<int64_t, kSymbols>;
using Lengths = std::array<int, kSymbols>;  // 0 for a symbol without a code
using Codes = std::array<uint32_t, kSymbols>;

Lengths optimal_lengths(const Counts& counts, int64_t least_count) {
  using Node = std::pair<int64_t, int>;
  std::priority_queue<Node, std::vector<Node>, std::greater<>> roots;
  for (int symbol = 0; symbol < kSymbols; ++symbol) {
    if (counts[symbol]) roots.push({std::max(counts[symbol], least_count), symbol});
  }
  if (roots.size() == 1) roots.push({1, roots.top().second ^ 1});  // a complete code has two
  std::array<int, 2 * kSymbols> parents{};
  for (int node = kSymbols; roots.size() > 1; ++node) {
    int64_t sum = 0;
    for (int child = 0; child < 2; ++child, roots.pop()) {
      sum += roots.top().first;
      parents[roots.top().second] = node;
    }
    roots.push({sum, node});
  }
  Lengths lengths{};
  for (int symbol = 0; symbol < kSymbols; ++symbol) {
    for (int node = parents[symbol]; node; node = parents[node]) ++lengths[symbol];
  }
  return lengths;
}

// Rare symbols are taken for ever more common until no code is too long.
Lengths limited_lengths(const Counts& counts) {
  for (int64_t least_count = 1;; least_count *= 2) {
    const Lengths lengths = optimal_lengths(counts, least_count);
    if (*std::max_element(lengths.begin(), lengths.end()) <= kLongest) return lengths;
  }
}

// Each with its first bit lowest.
Codes canonical_codes(const Lengths& lengths) {
  Codes codes{};
  uint32_t next = 0;
  for (int length = 1; length <= kLongest; ++length, next <<= 1) {
    for (int symbol = 0; symbol < kSymbols; ++symbol) {
      if (lengths[symbol] != length) continue;
      for (int bit = 0; bit < length; ++bit) codes[symbol] = codes[symbol] << 1 | (next >> bit & 1);
      ++next;
    }
  }
  return codes;
}

int64_t stream_start(int stream, int64_t count) {
  return stream == kStreams ? count : count / kStreams * stream;
}

Span take(Span& source, uint64_t size) {
  require(size <= uint64_t(source.size), kDamaged);
  const Span taken = {source.data, int64_t(size)};
  source = {source.data + size, source.size - taken.size};
  return taken;
}

struct Entry {
  Byte symbol, length;
};

// What the next kLongest bits start with.
std::vector<Entry> decoding_table(const Byte* nibbles) {
  Lengths lengths;
  int covered = 0;
  for (int symbol = 0; symbol < kSymbols; ++symbol) {
    const int length = lengths[symbol] = nibbles[symbol / 2] >> symbol % 2 * 4 & 15;
    require(length <= kLongest, kDamaged);
    if (length) covered += kTableSize >> length;
  }
  require(covered == kTableSize, kDamaged);
  const Codes codes = canonical_codes(lengths);
  std::vector<Entry> table(kTableSize);
  for (int symbol = 0; symbol < kSymbols; ++symbol) {
    if (!lengths[symbol]) continue;
    for (int bits = codes[symbol]; bits < kTableSize; bits += 1 << lengths[symbol]) {
      table[bits] = {Byte(symbol), Byte(lengths[symbol])};
    }
  }
  return table;
}

struct Reader {
  Span stream;
  int64_t position = 0;  // in bits

  // Past the end of the stream come zeros.
  uint64_t word() const {
    const int64_t at = position >> 3;
    uint64_t bits = 0;
    if (at + 8 <= stream.size) {
      std::memcpy(&bits, stream.data + at, 8);
    } else {
      for (int64_t i = stream.size; i-- > at;) bits = bits << 8 | stream.data[i];
    }
    return bits >> (position & 7);
  }

  template <int Count>
  void read(const Entry* table, Byte* symbols) {
    uint64_t bits = word();
    for (int i = 0; i < Count; ++i) {
      const Entry entry = table[bits & (kTableSize - 1)];
      symbols[i] = entry.symbol;
      bits >>= entry.length;
      position += entry.length;
    }
  }
};

}  // namespace

void encode_plane(const std::vector<Byte>& symbols, std::vector<Byte>& plane) {
  const int64_t count = symbols.size();
  Counts counts{};
  for (Byte symbol : symbols) ++counts[symbol];
  const Lengths lengths = limited_lengths(counts);
  int64_t bit_count = 0;
  for (int symbol = 0; symbol < kSymbols; ++symbol) bit_count += counts[symbol] * lengths[symbol];
  const int64_t most_bytes = kPreambleSize + bit_count / 8 + kStreams;
  if (most_bytes >= count - count / 128) {  // less is not worth the time to decode it
    plane.push_back(kStored);
    plane.insert(plane.end(), symbols.begin(), symbols.end());
    return;
  }

  plane.push_back(kCoded);
  const size_t start = plane.size();
  plane.resize(start + most_bytes + sizeof(uint64_t));
  Byte *preamble = plane.data() + start, *to = preamble + kPreambleSize;
  for (int i = 0; i < kSymbols / 2; ++i) preamble[i] = lengths[2 * i] | lengths[2 * i + 1] << 4;
  const Codes codes = canonical_codes(lengths);
  const Byte* from = symbols.data();
  for (int stream = 0; stream < kStreams; ++stream) {
    const Byte *first = to, *end = symbols.data() + stream_start(stream + 1, count);
    uint64_t bits = 0;
    int pending = 0;
    for (; from < end; ++from) {
      bits |= uint64_t(codes[*from]) << pending;
      pending += lengths[*from];
      std::memcpy(to, &bits, sizeof bits);
      to += pending >> 3;
      bits >>= pending & ~7;
      pending &= 7;
    }
    to += pending > 0;
    const uint64_t size = to - first;
    std::memcpy(preamble + kSymbols / 2 + stream * sizeof size, &size, sizeof size);
  }
  plane.resize(to - plane.data());
}

Span decode_plane(Span source, std::vector<Byte>& symbols) {
  const int64_t count = symbols.size();
  const Byte form = *take(source, 1).data;
  require(form == kStored || form == kCoded, kDamaged);
  if (form == kStored) {
    std::copy_n(take(source, count).data, count, symbols.data());
    return source;
  }
  const Byte* preamble = take(source, kPreambleSize).data;
  const std::vector<Entry> entries = decoding_table(preamble);
  Reader readers[kStreams];
  for (int stream = 0; stream < kStreams; ++stream) {
    uint64_t size;
    std::memcpy(&size, preamble + kSymbols / 2 + stream * sizeof size, sizeof size);
    readers[stream].stream = take(source, size);
  }

  const Entry* table = entries.data();
  Byte* to = symbols.data();
  const int64_t share = count / kStreams, together = share / kPerWord * kPerWord;
  for (int64_t i = 0; i < together; i += kPerWord) {
    for (int stream = 0; stream < kStreams; ++stream) {
      readers[stream].read<kPerWord>(table, to + stream * share + i);
    }
  }
  for (int stream = 0; stream < kStreams; ++stream) {
    Reader& reader = readers[stream];
    for (int64_t i = stream * share + together; i < stream_start(stream + 1, count); ++i) {
      reader.read<1>(table, to + i);
    }
    require(divide_up(reader.position, 8) == reader.stream.size, kDamaged);
  }
  return source;
}

}  // namespace knapper
