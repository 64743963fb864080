// survive ORIGINAL.pb MUTANT.pb...
//
// Prints a line for each mutant, with two words. The first is how far it got: refused, loaded or
// ran. The second is what the chip did when the mutant's tiles and routers were written in place
// of the original's, with no loader in between: refused or ran. Only maptools::Error is caught.

#include <google/protobuf/stubs/logging.h>

#include <fstream>
#include <iostream>

#include "support.h"

namespace maptools {

const char* LoadAndRun(const char* path) {
  const char* outcome = "refused";
  try {
    const Artifact artifact = Artifact::Load(path, kAllFeatures);
    outcome = "loaded";
    RunOnNoise(artifact, Board<FaultyBus>(artifact).drivers);
    return "ran";
  } catch (const Error&) {
    return outcome;
  }
}

const char* WriteUnchecked(const Artifact& original, const char* path) {
  v1::Mapping mutant;
  std::ifstream file(path, std::ios::binary);
  if (!mutant.ParseFromIstream(&file)) return "refused";
  const auto substitute = [](const auto& list) {
    return [&list, next = 0](auto& message, auto&...) mutable {
      if (next < list.size()) message = list.Get(next++);
      message.clear_program();
    };
  };
  // One frame writes each program once, in order, so the chips share their place in the lists.
  auto on_tile = substitute(mutant.deployment().tiles());
  auto on_router = substitute(mutant.deployment().routers());
  Board<FaultyBus> board(original);
  for (FaultyBus& bus : board.chips) {
    bus.on_tile = std::ref(on_tile);
    bus.on_router = std::ref(on_router);
  }
  try {
    RunOnNoise(original, board.drivers);
    return "ran";
  } catch (const Error&) {
    return "refused";
  }
}

}  // namespace maptools

int main(int argc, char** argv) {
  const google::protobuf::LogSilencer quiet;
  const auto original = maptools::Artifact::Load(argv[1], maptools::kAllFeatures);
  for (int at = 2; at < argc; ++at) {
    const char* first = maptools::LoadAndRun(argv[at]);
    const char* second = maptools::WriteUnchecked(original, argv[at]);
    std::cout << first << ' ' << second << std::endl;
  }
}
