// SHA-256 (FIPS 180-4) for the emulator, which has no hash unit. Prefer yours, or your SDK's.
#pragma once

#include <stdint.h>

typedef struct {
  uint32_t hash[8];
  uint64_t size;
  uint8_t block[64];
} sha256_state;

// The callbacks of mtl_sha256, whose context is a sha256_state.
int sha256_begin(void* state);
int sha256_update(void* state, const void* bytes, uint32_t count);
int sha256_finish(void* state, uint8_t digest[32]);
