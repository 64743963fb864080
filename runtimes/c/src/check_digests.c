#include <string.h>

#include "bytes.h"
#include "checks.h"

#define DIGEST_BYTES 32

static bool hash(mtl_loader* l, const mtl_file* file, uint32_t begin, uint8_t* digest) {
  const mtl_sha256* sha = &l->options.sha256;
  const uint32_t size = (uint32_t)file->size, most = l->piece_size / 64 * 64;
  NEED_AS(MTL_ERROR_HASH, sha->begin(sha->context) == 0, "");
  for (uint32_t at = 0, count; at < size; at += count) {
    count = (uint32_t)mtl_min(size - at, most);
    NEED_AS(MTL_ERROR_READ, file->read(file->context, begin + at, l->piece, count) == 0, "");
    NEED_AS(MTL_ERROR_HASH, sha->update(sha->context, l->piece, count) == 0, "");
  }
  NEED_AS(MTL_ERROR_HASH, sha->finish(sha->context, digest) == 0, "");
  return true;
}

bool mtl_check_digests(mtl_loader* l) {
  uint8_t digest[DIGEST_BYTES];
  char digits[2 * DIGEST_BYTES + 1] = {0};
  mtl_scope(l, "params.sha256", 0);
  TRY(hash(l, &l->weights, l->weights_begin, digest));
  for (size_t at = 0; at < DIGEST_BYTES; ++at) {
    digits[2 * at] = MTL_HEX_DIGITS[digest[at] >> 4];
    digits[2 * at + 1] = MTL_HEX_DIGITS[digest[at] & 15];
  }
  NEED_AS(MTL_ERROR_WEIGHTS, mtl_string_is(l, &l->mapping.params.sha256, digits), "");
  if (!l->options.artifact_sha256) return true;
  mtl_scope(l, "artifact_sha256", 0);
  TRY(hash(l, &l->options.artifact, 0, digest));
  NEED_AS(MTL_ERROR_DIGEST, memcmp(digest, l->options.artifact_sha256, DIGEST_BYTES) == 0, "");
  return true;
}
