// How many of a pool's threads should work.
#pragma once

#include <algorithm>
#include <chrono>

namespace knapper {

// A thread that shares its core with another program is at times stopped in the middle of a range,
// and everyone waits for it. Where such delays cost more than threads can gain, half of them rest.
// They are tried again after a pause, which grows for as long as the trials fail.
class Headcount {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Headcount(int size) : size_(size), working_(size) {}

  int at(Clock::time_point now) {
    if (working_ < size_ && now - changed_ >= pause_) {
      working_ = std::min(2 * working_, size_);
      changed_ = settled_ = now;
      debt_ = kAllowance - kTrialAllowance;
    }
    return working_;
  }

  void note_delay(Clock::time_point now, Clock::duration delay) {
    // Delays are forgiven as time passes, and one alone may be an accident.
    const auto forgiven = std::max(now - delay - settled_, Clock::duration()) / kForgivenShare;
    debt_ = std::max(debt_ - forgiven, Clock::duration()) + std::min(delay, kAllowance * 2 / 3);
    settled_ = now;
    if (debt_ <= kAllowance) return;
    pause_ = now - changed_ < kLongestPause ? std::min(2 * pause_, kLongestPause) : kShortestPause;
    working_ = (working_ + 1) / 2;
    changed_ = now;
    debt_ = {};
  }

 private:
  using Milliseconds = std::chrono::milliseconds;
  static constexpr Clock::duration kAllowance = Milliseconds(8), kTrialAllowance = Milliseconds(1);
  static constexpr Clock::duration kShortestPause = Milliseconds(50);
  static constexpr Clock::duration kLongestPause = Milliseconds(800);
  static constexpr int kForgivenShare = 4;

  int size_, working_;
  Clock::duration debt_{}, pause_ = kShortestPause;
  Clock::time_point changed_, settled_;
};

}  // namespace knapper
