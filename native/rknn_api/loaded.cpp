#include "rknn_api/loaded.h"

#include <algorithm>
#include <filesystem>

#include "runtime/checksum.h"
#include "runtime/mapped_file.h"
#include "runtime/model.h"
#include "runtime/settings.h"

namespace knapper::rknn_api {
namespace {

constexpr int64_t kArenaAlignment = 64;

bool is_convolved(const Port& output, const std::vector<Record>& layers) {
  return std::any_of(layers.begin(), layers.end(), [&](const Record& layer) {
    const std::string op = layer.text("op");
    return (op == "conv" || op == "conv_transpose") &&
           layer.ints("outputs", 0, INT64_MAX) == Dims{output.tensor};
  });
}

bool carries(Span knap, Span rknn) {
  const std::vector<Record> records = read_records(knap);
  return std::any_of(records.begin(), records.end(), [&](const Record& record) {
    const Span data = record.kind() == "segment" ? record.bytes("data") : Span{};
    return data.size == rknn.size && std::equal(data.data, data.data + data.size, rknn.data);
  });
}

std::vector<Byte> copy_of(Span bytes) { return {bytes.data, bytes.data + bytes.size}; }

}  // namespace

std::vector<Byte> read_model_file(const std::string& path) {
  const std::string beside = path + ".knap";
  std::error_code ignored;
  const auto exists = [&](const std::string& name) {
    return std::filesystem::exists(std::filesystem::u8path(name), ignored);
  };
  // An export in several segments leaves only the file beside it.
  if (!exists(path) && exists(beside)) return copy_of(MappedFile(beside.c_str()).span());
  const MappedFile given(path.c_str());
  if (is_knap(given.span()) || !exists(beside)) return copy_of(given.span());
  const MappedFile ours(beside.c_str());
  if (!carries(ours.span(), given.span())) reject_model(beside + " belongs to another export");
  return copy_of(ours.span());
}

Loaded::Loaded(Span bytes, std::shared_ptr<const Loaded> other)
    : file(copy_of(bytes)), lender(std::move(other)), threads(choose_threads(0)) {
  require(is_knap(bytes),
          "it is not in Knapper's format. Rockchip's .rknn runs only on a board: give the "
          ".rknn.knap that Knapper exports beside it");
  Loans loans;
  std::list<Tensor> lent;
  if (lender) lender->lend(loans, lent);
  const Loans* const offered = lender ? &loans : nullptr;
  const Kernels& kernels = choose_kernels(nullptr);
  const auto all_records = read_sets({file.data(), bytes.size});
  const Record& model = all_records[0][0];
  chip = chip_named(model.text("target"));
  custom_string = model.has("custom_string") ? model.text("custom_string") : "";
  fixed_point = model.has("quantized_type") && model.text("quantized_type").rfind("dfp", 0) == 0;
  require(all_records.size() <= RKNN_MAX_DYNAMIC_SHAPE_NUM, "it has too many sets of shapes");

  if (lender) pieces = lender->pieces;
  for (const std::vector<Record>& records : all_records) {
    PackedWeights packed(records, kernels, {});
    packed.share(pieces);
    ShapeSet& set = sets.emplace_back();
    set.program = std::make_shared<Program>(records, kernels, false, packed, offered);
    set.host = std::make_unique<HostRunner>(*set.program, threads);
    pieces.insert(pieces.end(), packed.handed_out().begin(), packed.handed_out().end());
    std::copy_if(records.begin(), records.end(), std::back_inserter(set.layers),
                 [](const Record& record) { return record.kind() == "layer"; });
    for (const Port& port : set.program->inputs) set.inputs.emplace_back(port, true, false, chip);
    for (const Port& port : set.program->outputs) {
      set.outputs.emplace_back(port, false, is_convolved(port, set.layers), chip);
    }
    require(
        set.inputs.size() == sets[0].inputs.size() && set.outputs.size() == sets[0].outputs.size(),
        "its sets of shapes have different numbers of inputs or outputs");
    int64_t constants = kArenaAlignment;
    for (const Tensor& tensor : Declarations(records, offered).tensors) {
      set.tensors.push_back({tensor.name, tensor.element, tensor.shape});
      if (tensor.is_constant()) constants += round_up(tensor.stored_size(), kArenaAlignment);
    }
    weight_size = std::max(weight_size, constants);
    internal_size = std::max(internal_size, set.program->arena_size + kOverRead + kArenaAlignment);
  }
}

void Loaded::lend(Loans& loans, std::list<Tensor>& tensors) const {
  if (lender) lender->lend(loans, tensors);
  for (const auto& records : read_sets({file.data(), int64_t(file.size())})) {
    for (const Tensor& declared : Declarations(records, &loans).tensors) {
      if (!declared.is_constant()) continue;
      const Tensor& tensor = tensors.emplace_back(declared);
      const int64_t size = tensor.stored_size();
      loans[{crc32(0, tensor.values(), size), size}] = tensor.values();
    }
  }
}

}  // namespace knapper::rknn_api
