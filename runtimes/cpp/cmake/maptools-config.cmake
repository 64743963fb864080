include(CMakeFindDependencyMacro)
find_dependency(Protobuf)
find_dependency(OpenSSL COMPONENTS Crypto)
include(${CMAKE_CURRENT_LIST_DIR}/maptools-targets.cmake)
