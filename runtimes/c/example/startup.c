// Starts a Cortex-M, and measures how much of the stack main() uses.
#include <string.h>

#include "board.h"

#define PAINT 0xa5c3e187u

// From memory.ld.
extern uint32_t stack_bottom[], stack_top[];
extern char data_image[], data_begin[], data_end[], bss_begin[], bss_end[];

int main(void);
void on_reset(void);

static void on_fault(void) {
  board_print("fault\n");
  board_exit(1);
}

void on_reset(void) {
  volatile uint32_t *word, *in_use;
  memcpy(data_begin, data_image, (size_t)(data_end - data_begin));
  memset(bss_begin, 0, (size_t)(bss_end - bss_begin));
  __asm__ volatile("mov %0, sp" : "=r"(in_use));
  for (word = stack_bottom; word < in_use; ++word) *word = PAINT;
  const int status = main();
  for (word = stack_bottom; *word == PAINT;) ++word;
  board_report("stack used", 4 * (uint32_t)(stack_top - word));
  board_exit(status);
}

__attribute__((section(".vectors"), used)) static const struct {
  uint32_t* stack;
  void (*handlers[3])(void);
} vectors = {stack_top, {on_reset, on_fault, on_fault}};
