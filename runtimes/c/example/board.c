// Arm semihosting, by which a debugger or an emulator lends its files and its console.
#include "board.h"

#include <string.h>

enum { SYS_OPEN = 1, SYS_WRITE0 = 4, SYS_READ = 6, SYS_SEEK = 10, SYS_FLEN = 12, SYS_EXIT = 24 };
enum { READ_BINARY = 1, EXIT_WELL = 0x20026, EXIT_BADLY = 0x20023 };

static uint32_t reads;
static uint64_t bytes_read;

static intptr_t call(uintptr_t operation, const void* argument) {
  register uintptr_t r0 __asm__("r0") = operation;
  register const void* r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return (intptr_t)r0;
}

static int read_at(void* handle, uint32_t offset, void* bytes, uint32_t count) {
  const uintptr_t seek[] = {(uintptr_t)handle, offset};
  const uintptr_t read[] = {(uintptr_t)handle, (uintptr_t)bytes, count};
  ++reads;
  bytes_read += count;
  return call(SYS_SEEK, seek) != 0 || call(SYS_READ, read) != 0;
}

int board_open(const char* name, mtl_file* file) {
  const uintptr_t arguments[] = {(uintptr_t)name, READ_BINARY, strlen(name)};
  const intptr_t handle = call(SYS_OPEN, arguments);
  const intptr_t size = handle < 0 ? -1 : call(SYS_FLEN, &handle);
  *file = (mtl_file){read_at, (void*)handle, (uintptr_t)size};
  return size < 0;
}

void board_print(const char* text) { call(SYS_WRITE0, text); }

void board_report(const char* name, uint32_t value) {
  char text[] = "4294967295\n";
  char* digit = strchr(text, '\n');
  do {
    *--digit = (char)('0' + value % 10);
  } while ((value /= 10) > 0);
  board_print(name);
  board_print(": ");
  board_print(digit);
}

void board_exit(int status) {
  board_report("reads", reads);
  board_report("KiB read", (uint32_t)(bytes_read / 1024));
  for (;;) call(SYS_EXIT, (const void*)(status == 0 ? EXIT_WELL : EXIT_BADLY));
}
