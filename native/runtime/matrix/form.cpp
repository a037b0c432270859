#include "runtime/matrix/form.h"

#include "runtime/error.h"
#include "runtime/view.h"

namespace knapper {
namespace {

using Layout = Matrix::Layout;
using N = Number;

constexpr int64_t kMostDepth = 1 << 15;  // so that an int32 holds any sum
constexpr int kNative = 1, kTransposed = 2, kPerColumn = 2, kPerGroup = 4;

struct Types {
  int code;
  Number a, b, c;
};

constexpr Types kTypes[] = {
    {1, N::f16, N::f16, N::f32}, {2, N::i8, N::i8, N::i32},  {3, N::i8, N::i8, N::i8},
    {4, N::f16, N::f16, N::f16}, {5, N::f16, N::i8, N::f32}, {6, N::f16, N::i8, N::f16},
    {7, N::f16, N::i4, N::f32},  {8, N::f16, N::i4, N::f16}, {9, N::i8, N::i8, N::f32},
    {10, N::i4, N::i4, N::i16},  {11, N::i8, N::i4, N::i32}, {12, N::f16, N::i4, N::bf16},
    {15, N::i8, N::i4, N::f16}};

Types types_of(int code) {
  for (const Types& types : kTypes) {
    if (types.code == code) return types;
  }
  reject_argument("the product's type, " + std::to_string(code) + ", is unknown");
}

MatrixBlocks blocks_of(Number number, const Chip& chip) {
  const MatrixBlocks blocks = number == N::i8   ? chip.int8
                              : number == N::i4 ? chip.int4
                                                : chip.float16;
  if (!blocks.a) reject_argument(std::string("the ") + chip.name + " has no such matrix product");
  return blocks;
}

void check_multiple(const char* name, int64_t size, int64_t unit, const Chip& chip) {
  if (size > 0 && size % unit == 0) return;
  reject_argument(std::string(name) + " is " + std::to_string(size) + ", and the " + chip.name +
                  " needs a positive multiple of " + std::to_string(unit));
}

void check_choice(const char* name, int value, int last) {
  if (value < 0 || value > last) reject_argument(std::string(name) + " is unknown");
}

}  // namespace

ProductForm::ProductForm(const ProductRequest& asked, const Chip& chip) {
  const Types types = types_of(asked.type);
  const MatrixBlocks left = blocks_of(types.a, chip), right = blocks_of(types.b, chip);
  check_multiple("M", asked.m, 1, chip);
  check_multiple("K", asked.k, right.k, chip);
  check_multiple("N", asked.n, right.n, chip);
  check_choice("B's layout", asked.b_layout, kTransposed);
  check_choice("the layout of A and C", asked.ac_layout, kNative);
  check_choice("B's quantization", asked.b_quantization, kPerGroup + 1);
  check_choice("the quantization of A and C", asked.ac_quantization, kPerColumn - 1);
  if (asked.k > kMostDepth) reject_argument("K is over " + std::to_string(kMostDepth));

  const Layout rows = asked.ac_layout == kNative ? Layout::planes : Layout::lines;
  a = {types.a, rows, asked.m, asked.k, left.a};
  c = {types.c, rows, asked.m, asked.n, types.c == N::i16 && chip.cores == 3 ? 8 : 4};
  b = native_b = {types.b, Layout::blocks, asked.n, asked.k, right.k, right.n, chip.matrix_segment};
  if (asked.b_layout != kNative) {
    b.layout = asked.b_layout == kTransposed ? Layout::lines : Layout::across;
  }
  for (const Matrix& matrix : {a, b, c}) {
    if (matrix.lines * matrix.length > kMaxSize / 4) reject_argument("a matrix is too large");
  }
  per_column = asked.b_quantization >= kPerColumn;
  group = asked.b_quantization >= kPerGroup ? asked.group_size : asked.k;
  check_multiple("the group size", group, right.k, chip);
  check_multiple("K", asked.k, group, chip);
}

void ProductForm::make_native(const Byte* normal, Byte* native) const {
  Matrix source = native_b;
  source.layout = Layout::across;
  std::vector<Byte> column(b.length * b.item_size());
  for (int64_t line = 0; line < b.lines; ++line) {
    source.read(normal, line, column.data());
    native_b.write(native, line, column.data());
  }
}

}  // namespace knapper
