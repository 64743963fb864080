# The library as it ships, and a copy under the sanitizers with the programs that test it.
cmake_minimum_required(VERSION 3.18)
project(maptools_tests LANGUAGES CXX)

set(library ${PROJECT_SOURCE_DIR}/../../../runtimes/cpp)
add_subdirectory(${library} library)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

# Unity builds parse protobuf's headers once, which is most of the work.
foreach(target maptools_runtime maptools-runtime)
  target_compile_options(${target} PRIVATE -Werror)
endforeach()
set_target_properties(maptools_runtime PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(maptools_schema PRIVATE -O1)

# The generated code is compiled once, without sanitizers, like libprotobuf itself. Its inline
# accessors are instrumented where the library calls them, and without NDEBUG they check indices.
get_target_property(sources maptools_runtime SOURCES)
list(TRANSFORM sources PREPEND ${library}/)
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
add_library(sanitized STATIC ${sources})
set_target_properties(sanitized PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(sanitized PUBLIC ${library}/include)
target_compile_options(sanitized PUBLIC ${sanitizers} -Og -g1 -UNDEBUG -D_GLIBCXX_ASSERTIONS)
target_link_options(sanitized PUBLIC ${sanitizers})
target_link_libraries(sanitized PUBLIC maptools_schema OpenSSL::Crypto)

foreach(program survive api_test)
  add_executable(${program} ${program}.cc)
  target_link_libraries(${program} PRIVATE sanitized)
endforeach()

add_executable(stopwatch EXCLUDE_FROM_ALL stopwatch.cc)
target_link_libraries(stopwatch PRIVATE maptools::runtime)
