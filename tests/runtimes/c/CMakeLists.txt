# The C loader under the sanitizers, in a program that holds it against the C++ runtime.
cmake_minimum_required(VERSION 3.18)
project(maptools_loader_tests LANGUAGES C CXX)

set(runtimes ${PROJECT_SOURCE_DIR}/../../../runtimes)
set(CPP_BUILD "" CACHE PATH "Where the C++ library has been built")
find_package(Protobuf REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
add_subdirectory(${runtimes}/c loader)
target_compile_options(maptools_loader PRIVATE ${sanitizers} -O1 -g1 -Werror)

add_executable(compare compare.cc)
target_compile_features(compare PRIVATE cxx_std_17)
target_compile_options(compare PRIVATE -Wall -Werror)
target_include_directories(compare PRIVATE
  ${runtimes}/c/src ${runtimes}/cpp/include ${runtimes}/cpp/src ${CPP_BUILD}/generated)
target_link_options(compare PRIVATE ${sanitizers})
target_link_libraries(compare PRIVATE maptools::loader ${CPP_BUILD}/libmaptools_runtime.a
  ${CPP_BUILD}/libmaptools_schema.a protobuf::libprotobuf OpenSSL::Crypto)
