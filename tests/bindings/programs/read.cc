#include <fstream>
#include <iostream>

#include "maptools/v1/mapping.pb.h"
#include "maptools/v1/service.grpc.pb.h"

// Using the client makes the linker check it.
auto* new_client = &maptools::v1::MaptoolsService::NewStub;

int main(int, char** argv) {
  std::ifstream file(argv[1], std::ios::binary);
  maptools::v1::Mapping mapping;
  if (!mapping.ParseFromIstream(&file)) return 1;
  unsigned sites = 0;
  for (const auto& tile : mapping.deployment().tiles()) {
    sites += tile.position().x() + 100 * tile.position().y();
  }
  std::cout << mapping.format_version().minor() << ' ' << mapping.deployment().tiles_size() << ' '
            << sites << ' ' << mapping.params().inline_data().size() << '\n';
}
