// The artifact's bytes and strings, through a small cache.
#pragma once

#include "error.h"

void mtl_clear_cache(mtl_loader* l);

// Gives 0 after an error.
uint8_t mtl_byte(mtl_loader* l, uint32_t offset);

uint32_t mtl_hash_string(mtl_loader* l, const mtl_list* string);
bool mtl_same_strings(mtl_loader* l, const mtl_list* first, const mtl_list* second);
bool mtl_string_is(mtl_loader* l, const mtl_list* string, const char* text);
