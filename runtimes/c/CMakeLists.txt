cmake_minimum_required(VERSION 3.18)
project(maptools_loader LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE MinSizeRel CACHE STRING "Build type" FORCE)
endif()

include(cmake/schema.cmake)

add_library(maptools_loader STATIC
  src/bytes.c
  src/cells.c
  src/check_bridges.c
  src/check_chip.c
  src/check_digests.c
  src/check_format.c
  src/check_inputs.c
  src/check_operator.c
  src/check_outputs.c
  src/check_routers.c
  src/check_schedule.c
  src/check_tensors.c
  src/check_tiles.c
  src/decode.c
  src/error.c
  src/index.c
  src/open.c
  src/params.c
  src/program.c
  src/schema.c
  src/shapes.c
  ${schema_headers})
add_library(maptools::loader ALIAS maptools_loader)
set_target_properties(maptools_loader PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_include_directories(maptools_loader PUBLIC include ${generated})
if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
  target_compile_options(maptools_loader PRIVATE
    -pedantic -Wall -Wextra -Wshadow -Wconversion -Wvla)
endif()
