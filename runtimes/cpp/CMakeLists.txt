cmake_minimum_required(VERSION 3.18)
project(maptools VERSION 1.1.0 LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

find_package(Protobuf 3.21)
find_package(OpenSSL COMPONENTS Crypto)
if(NOT Protobuf_FOUND OR NOT TARGET protobuf::protoc)
  message(FATAL_ERROR "Install protobuf 3.21 (Debian: libprotobuf-dev and protobuf-compiler)")
endif()
if(NOT OpenSSL_FOUND)
  message(FATAL_ERROR "Install OpenSSL's libcrypto (Debian: libssl-dev)")
endif()

include(cmake/schema.cmake)

add_library(maptools_runtime STATIC
  src/artifact.cc
  src/bridges.cc
  src/check_deployment.cc
  src/check_features.cc
  src/check_graphs.cc
  src/check_operator.cc
  src/check_pixels.cc
  src/check_programs.cc
  src/check_schedule.cc
  src/check_tile.cc
  src/field.cc
  src/mapped_file.cc
  src/params.cc
  src/pipeline.cc
  src/plan.cc
  src/program.cc
  src/regions.cc
  src/runtime.cc
  src/software_chip.cc
  src/tensor.cc
  src/wiring.cc)
add_library(maptools::runtime ALIAS maptools_runtime)
set_target_properties(maptools_runtime PROPERTIES EXPORT_NAME runtime)
target_include_directories(maptools_runtime PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(maptools_runtime PUBLIC maptools_schema PRIVATE OpenSSL::Crypto)

add_executable(maptools-runtime tool/main.cc)
target_link_libraries(maptools-runtime PRIVATE maptools::runtime)

foreach(target maptools_runtime maptools-runtime)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion)
endforeach()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/maptools)
write_basic_package_version_file(maptools-config-version.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS maptools_runtime maptools_schema EXPORT maptools-targets)
install(TARGETS maptools-runtime)
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES ${schema_headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/maptools/v1)
install(EXPORT maptools-targets NAMESPACE maptools:: DESTINATION ${package_dir})
install(FILES cmake/maptools-config.cmake ${PROJECT_BINARY_DIR}/maptools-config-version.cmake
  DESTINATION ${package_dir})
