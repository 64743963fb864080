# Configure it with the toolchain file ../cmake/cortex-m.cmake.
cmake_minimum_required(VERSION 3.18)
project(firmware LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE MinSizeRel CACHE STRING "Build type" FORCE)
endif()
add_compile_options(-Werror)
add_subdirectory(.. loader)

add_executable(firmware board.c chip.c main.c sha256.c startup.c)
set_target_properties(firmware PROPERTIES
  SUFFIX .elf C_STANDARD 99 C_EXTENSIONS OFF LINK_DEPENDS ${PROJECT_SOURCE_DIR}/memory.ld)
target_compile_options(firmware PRIVATE -pedantic -Wall -Wextra -Wno-unused-parameter)
target_link_libraries(firmware PRIVATE maptools::loader)
target_link_options(firmware PRIVATE
  -T${PROJECT_SOURCE_DIR}/memory.ld -nostartfiles --specs=nano.specs -Wl,--gc-sections)
