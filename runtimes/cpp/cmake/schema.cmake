# Builds maptools_schema from mapping.proto and all that it imports, and sets schema_headers.

set(MAPTOOLS_PROTO_DIR ${PROJECT_SOURCE_DIR}/../../proto CACHE PATH "The folder of the schemas")
set(generated ${PROJECT_BINARY_DIR}/generated)

set(pending maptools/v1/mapping.proto)
set(schemas "")
while(pending)
  list(POP_FRONT pending schema)
  if(NOT schema IN_LIST schemas)
    list(APPEND schemas ${schema})
    file(STRINGS ${MAPTOOLS_PROTO_DIR}/${schema} imports REGEX "^import \"maptools/")
    string(REGEX MATCHALL "maptools/[^\"]+" imports "${imports}")
    list(APPEND pending ${imports})
  endif()
endwhile()

list(TRANSFORM schemas PREPEND ${MAPTOOLS_PROTO_DIR}/ OUTPUT_VARIABLE schema_paths)
list(TRANSFORM schemas REPLACE "(.+)[.]proto" "${generated}/\\1.pb.cc" OUTPUT_VARIABLE schema_sources)
list(TRANSFORM schema_sources REPLACE "cc$" "h" OUTPUT_VARIABLE schema_headers)
list(TRANSFORM schema_sources REPLACE ".*/" "draft/maptools/v1/" OUTPUT_VARIABLE draft_sources)
list(TRANSFORM draft_sources REPLACE "cc$" "h" OUTPUT_VARIABLE draft_headers)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema_paths})

# Going through a draft keeps the times of unchanged files, which then are not compiled again.
add_custom_command(
  OUTPUT schema.stamp
  BYPRODUCTS ${schema_sources} ${schema_headers}
  COMMAND ${CMAKE_COMMAND} -E make_directory draft ${generated}/maptools/v1
  COMMAND protobuf::protoc -I${MAPTOOLS_PROTO_DIR} --cpp_out=draft ${schemas}
  COMMAND ${CMAKE_COMMAND} -E copy_if_different
    ${draft_sources} ${draft_headers} ${generated}/maptools/v1
  COMMAND ${CMAKE_COMMAND} -E touch schema.stamp
  DEPENDS ${schema_paths}
  COMMENT "Generating C++ from the schemas"
  VERBATIM)
add_custom_target(maptools_generate DEPENDS schema.stamp)

add_library(maptools_schema STATIC ${schema_sources})
add_dependencies(maptools_schema maptools_generate)
set_target_properties(maptools_schema PROPERTIES EXPORT_NAME schema)
target_compile_features(maptools_schema PUBLIC cxx_std_17)
target_include_directories(maptools_schema SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_include_directories(maptools_schema PUBLIC $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(maptools_schema PUBLIC protobuf::libprotobuf)
