// Storage and a console. Replace them with your board's.
#pragma once

#include <maptools/loader.h>

// Returns 0 on success.
int board_open(const char* name, mtl_file* file);
void board_print(const char* text);
// Prints "name: value".
void board_report(const char* name, uint32_t value);
// Also reports how much was read.
void board_exit(int status);
