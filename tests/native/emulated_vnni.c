// Runs AVX-VNNI's two instructions on a CPU without them, as Intel's manual defines them:
// VEX.256.66.0F38.W0 50 /r (VPDPBUSD) and 52 /r (VPDPWSSD), between registers.
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

// Places in the XSAVE area of a signal's frame, and its bits for the two halves of a register.
enum { LOW_HALVES = 160, STATE_BITS = 512, HIGH_HALVES = 576, SSE = 2, AVX = 4 };

typedef union {
  uint8_t u8[32];
  int8_t i8[32];
  int16_t i16[16];
  uint32_t u32[8];
} Vector;

long emulated[2];

static Vector fetch(const uint8_t* area, int number) {
  Vector v;
  memcpy(v.u8, area + LOW_HALVES + 16 * number, 16);
  memcpy(v.u8 + 16, area + HIGH_HALVES + 16 * number, 16);
  return v;
}

static void step(int signal, siginfo_t* info, void* opaque) {
  mcontext_t* context = &((ucontext_t*)opaque)->uc_mcontext;
  const uint8_t* code = (const uint8_t*)context->gregs[REG_RIP];
  uint8_t* area = (uint8_t*)context->fpregs;
  const int words = code[3] == 0x52;
  if (code[0] != 0xc4 || (code[1] & 0x1f) != 2 || (code[2] & 0x87) != 5 ||
      (code[3] != 0x50 && !words) || code[4] < 0xc0) {
    abort();
  }
  if (!(area[STATE_BITS] & SSE)) memset(area + LOW_HALVES, 0, 256);
  if (!(area[STATE_BITS] & AVX)) memset(area + HIGH_HALVES, 0, 256);
  area[STATE_BITS] |= SSE | AVX;

  const int target = (code[4] >> 3 & 7) | (~code[1] >> 4 & 8);
  const Vector a = fetch(area, ~code[2] >> 3 & 15);
  const Vector b = fetch(area, (code[4] & 7) | (~code[1] >> 2 & 8));
  Vector sums = fetch(area, target);
  for (int i = 0; i < 32 && !words; ++i) sums.u32[i / 4] += a.u8[i] * b.i8[i];
  for (int i = 0; i < 16 && words; ++i) sums.u32[i / 2] += a.i16[i] * b.i16[i];
  memcpy(area + LOW_HALVES + 16 * target, sums.u8, 16);
  memcpy(area + HIGH_HALVES + 16 * target, sums.u8 + 16, 16);
  context->gregs[REG_RIP] += 5;
  ++emulated[words];
}

void emulate(void) {
  const struct sigaction action = {.sa_sigaction = step, .sa_flags = SA_SIGINFO};
  sigaction(SIGILL, &action, NULL);
}
