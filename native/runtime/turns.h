// Models that share one NPU take turns on it, the most urgent first.
#pragma once

#include <cstdint>

namespace knapper {

// One run's claim on some NPU cores. With priority 0 it takes no part, and never waits.
class Turn {
 public:
  // `cores` is a mask; 0 may mean any core, and so claims all.
  Turn(int priority, uint32_t cores) : priority_(priority), cores_(cores ? cores : ~0u) {}
  Turn(const Turn&) = delete;
  ~Turn() { leave(); }

  // Waits until no other run holds these cores, and no more urgent one wants them.
  void take();
  // At a cut: lets a more urgent run that is waiting go first.
  void offer();
  void leave();

 private:
  struct Queue;
  static Queue& queue();
  bool goes_before(const Turn& other) const;

  const int priority_;
  const uint32_t cores_;
  uint64_t ticket_ = 0;  // kept for the whole run, so that equals are served in order of arrival
  bool holding_ = false;
};

}  // namespace knapper
