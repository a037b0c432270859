// What duplicated contexts share. It never changes once built.
#pragma once

#include <list>

#include "rknn_api/arrangement.h"
#include "runtime/host_runner.h"

namespace knapper::rknn_api {

struct Loaded {
  struct Declared {
    std::string name;
    Element element;
    Dims shape;
  };

  struct ShapeSet {
    std::shared_ptr<const Program> program;
    std::unique_ptr<HostRunner> host;  // it never runs: contexts copy it
    std::vector<Terminal> inputs, outputs;
    std::vector<Declared> tensors;
    std::vector<Record> layers;
  };

  Loaded(Span file, std::shared_ptr<const Loaded> lender);

  std::vector<Byte> file;  // for lending its weights
  std::shared_ptr<const Loaded> lender;
  std::vector<ShapeSet> sets;
  std::vector<PackedWeights::Piece> pieces;
  Chip chip;
  std::string custom_string;
  bool fixed_point;
  int threads;
  int64_t weight_size = 0, internal_size = 0;

 private:
  // `tensors` receives what the loans point into.
  void lend(Loans& loans, std::list<Tensor>& tensors) const;
};

// The bytes of the file at `path`; or, for a real .rknn, those of Knapper's file beside it.
std::vector<Byte> read_model_file(const std::string& path);

}  // namespace knapper::rknn_api
