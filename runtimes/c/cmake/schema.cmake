# Has nanopb write the structs of mapping.proto and all that it imports into ${generated}.

set(MAPTOOLS_PROTO_DIR ${PROJECT_SOURCE_DIR}/../../proto CACHE PATH "The folder of the schemas")
set(generated ${PROJECT_BINARY_DIR}/generated)

find_program(MAPTOOLS_PROTOC protoc)
find_program(MAPTOOLS_NANOPB protoc-gen-nanopb)
find_file(MAPTOOLS_PB_H pb.h PATHS /usr/include /usr/local/include PATH_SUFFIXES nanopb
  NO_CMAKE_FIND_ROOT_PATH)
if(NOT MAPTOOLS_PROTOC OR NOT MAPTOOLS_NANOPB OR NOT MAPTOOLS_PB_H)
  message(FATAL_ERROR "Install protoc and nanopb 0.4.7 (Debian: nanopb and libnanopb-dev)")
endif()
# A cross compiler must not see the other headers of the host.
configure_file(${MAPTOOLS_PB_H} ${generated}/pb.h COPYONLY)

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
list(TRANSFORM schemas REPLACE "(.+)[.]proto" "${generated}/\\1.mtl.h"
  OUTPUT_VARIABLE schema_headers)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema_paths})

# The extension keeps these headers apart from those of `maptools codegen`. nanopb's .c files serve
# its own decoder, and are not compiled.
add_custom_command(
  OUTPUT ${schema_headers}
  COMMAND ${MAPTOOLS_PROTOC} -I${MAPTOOLS_PROTO_DIR} --plugin=protoc-gen-nanopb=${MAPTOOLS_NANOPB}
    --nanopb_out=${generated} --nanopb_opt=-q,-e.mtl,-fschema.options ${schemas}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS ${schema_paths} ${PROJECT_SOURCE_DIR}/schema.options
  COMMENT "Generating C structs from the schemas"
  VERBATIM)
