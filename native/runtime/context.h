// The memory and threads for running a program, and the way in and out of it.
#pragma once

#include <map>

#include "runtime/host_runner.h"
#include "runtime/npu_session.h"
#include "runtime/program.h"

namespace knapper {

// What the last run left for the next, by input and shape. Whatever is missing is zero.
using State = std::map<std::pair<int, Dims>, HostValue>;

class Context {
 public:
  struct Inputs {
    std::vector<HostValue> stored;         // per input of the model; empty unless the CPU reads it
    std::vector<std::vector<Values>> raw;  // per segment, per input
  };

  // An output where it lies. Without steps it is dense.
  struct Stored {
    const Byte* data;
    const Dims& shape;
    const Dims* steps;
  };

  // `cores` is a mask of NPU cores, or 0. The program's file must still be in memory.
  Context(std::shared_ptr<const Program> program, int threads, uint32_t cores, bool zero_copy);
  // Shares the weights of `original`, which must outlive it.
  Context(Context& original, const HostRunner& host, int threads, uint32_t cores);
  // A simulation that shares the sessions of `host`.
  Context(std::shared_ptr<const Program> program, const HostRunner& host, int threads);

  const Program& program() const { return *program_; }
  int threads() const { return pool_.size(); }
  uint32_t cores() const { return cores_; }
  HostRunner& host() { return host_; }
  void set_input(int index, const void* data, size_t size, Element type, uint32_t flags);
  // Values as the input stores them: already normalized and quantized.
  void set_stored_input(int index, const void* data, bool channels_last);
  // A picture without an allocation: write uint8 values there, channels last, and then take them.
  Byte* pixels(int index);
  void take_pixels(int index);
  // The bytes of a row in a caller's buffer, or 0 if the input takes no picture.
  int64_t bound_stride(int index) const;
  // Each run then reads the input's pixels there, until it is set in another way.
  void bind_input(int index, int fd, Byte* mapping, size_t size, size_t offset);
  // `seconds`, if given, receives the time of each layer. A segment's goes to its first.
  void run(double* seconds = nullptr);
  // Runs the layers from `first` up to `end` on what the arena holds, and calls `after`, if given,
  // with the index of each that has run. It is for looking into a simulation.
  void run_layers(int64_t first, int64_t end, void (*after)(int64_t layer));
  Byte* arena() { return lent_arena_ ? lent_arena_ : arena_.data(); }
  // In place of its own: aligned to 64 bytes, and kOverRead larger than the program's arena.
  void use_arena(Byte* memory) { lent_arena_ = memory; }
  void get_output(int index, void* data, size_t size, Element type);
  Stored stored_output(int index);
  // As the last run left it, or else as declared.
  const Dims& output_shape(int index) const;

  // For running one context's inputs in another.
  Inputs save_inputs();
  void restore_inputs(Inputs inputs);
  std::vector<HostValue> save_outputs();
  // `get_output` reads these until the next run. If there are none, it fails.
  void show_outputs(std::vector<HostValue> outputs);

  // Of state inputs that the caller has set since the last run.
  void forget_given_state();

  std::shared_ptr<State> state;  // without it, the caller sets state like any other input
  std::shared_ptr<Halt> halt = std::make_shared<Halt>();
  int priority = 0;      // see Turn
  bool selected = true;  // whether its model now uses this set of shapes

 private:
  struct Picture {
    std::optional<Buffer> own;  // unless its one reader is a segment
    std::vector<float> mean, std;
    Step to_arena;
    std::optional<CallersBuffer> bound;
  };

  bool keeps(const Port& input) const { return state && input.fed_by >= 0; }
  void load_state();
  void save_state();
  void require_inputs() const;
  void require_outputs() const;
  void read_bound_inputs(bool all);
  // The segment and its input that alone reads this input of the model, with its channels last.
  std::optional<std::pair<size_t, size_t>> only_reader(int index) const;
  Step arena_step(const Port& port, const View& source, std::vector<float>& mean,
                  std::vector<float>& std) const;
  void show_own_outputs();
  void set_host_input(const Port& port, HostValue value, uint32_t flags);
  void set_arena_input(int index, const void* data, Type type, uint32_t flags);
  HostValue saved(const Port& port);
  HostValue as(Element element, const HostValue& value, const Port& port);
  Workspace workspace() {
    return {arena(), scratch_.data(), pool_, locals_.data(), program_->local_size};
  }

  std::shared_ptr<const Program> program_;
  Buffer arena_, scratch_, locals_;
  Byte* lent_arena_ = nullptr;
  ThreadPool pool_;
  HostRunner host_;
  std::vector<bool> input_is_set_;
  std::vector<Picture> pictures_;  // per input
  uint32_t cores_;
  std::vector<std::shared_ptr<NpuSession>> sessions_;  // per segment
  std::vector<std::vector<Values>> raw_;
  std::vector<HostValue> shown_;  // per output; without storage if it is read from the arena
};

}  // namespace knapper
