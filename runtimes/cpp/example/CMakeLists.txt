# A project of its own, which uses the installed library.
cmake_minimum_required(VERSION 3.18)
project(maptools_example LANGUAGES CXX)

find_package(maptools 1.1 REQUIRED)

add_executable(logging_driver logging_driver.cc)
target_link_libraries(logging_driver PRIVATE maptools::runtime)
