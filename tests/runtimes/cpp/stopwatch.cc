// stopwatch ARTIFACT.pb STEP: prints the CPU seconds of one step, for benchmarks/runtime.py.

#include <ctime>
#include <iostream>

#include "support.h"

int main(int, char** argv) {
  using namespace maptools;
  const std::string step = argv[2];
  std::clock_t start = std::clock();
  const Artifact artifact = Artifact::Load(argv[1], {step != "load, no digest"});
  SoftwareChip chip;
  if (step == "first frame") {
    start = std::clock();
    RunOnNoise(artifact, chip);
  }
  std::cout << static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC << '\n';
}
