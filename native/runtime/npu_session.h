// One compiled segment, loaded in Rockchip's runtime.
#pragma once

#include "runtime/rknnrt.h"
#include "runtime/segment.h"
#include "runtime/step.h"

namespace knapper {

// A dense tensor outside the arena.
struct Values {
  Type type = Type::f32;
  std::vector<Byte> bytes;

  // Makes room for `shape`, and gives the view to write through.
  View reset(Coding coding, const Dims& shape, const Dims& order = {});
};

class NpuSession {
 public:
  // `cores` is a mask. With 0, Rockchip's runtime picks an idle core for each run.
  NpuSession(const rknn::Library& library, const Segment& segment, uint32_t cores);
  // Shares the weights of `original`, which must outlive it.
  NpuSession(NpuSession& original, uint32_t cores);

  // `raw` has an entry per input of the segment. Those that are the model's inputs are filled
  // already; the others are filled from the arena.
  void run(const Kernels& kernels, const Workspace& workspace, std::vector<Values>& raw);

 private:
  struct Owner {
    explicit Owner(int (*destroyer)(rknn::Handle)) : destroy(destroyer) {}
    Owner(const Owner&) = delete;
    ~Owner() {
      if (open) destroy(handle);
    }
    int (*destroy)(rknn::Handle);
    rknn::Handle handle = 0;
    bool open = false;
  };

  void check_ports();
  void check_size(rknn::Query side, uint32_t index, const View& view);
  void use_cores(uint32_t cores);
  void check(int status, const char* call) const;
  [[noreturn]] void fail(const std::string& what) const;

  const rknn::Library library_;
  const Segment& segment_;
  Owner context_;
  std::string versions_;  // of the board's runtime and driver, once known
  std::vector<Values> results_;
};

// Rejects a mask that the chip, or Rockchip's runtime, doesn't have.
void check_core_mask(uint32_t cores, int chip_cores);

}  // namespace knapper
