# A toolchain file for the GNU Arm compiler.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)

set(MAPTOOLS_CPU cortex-m4 CACHE STRING "The value of -mcpu")
set(CMAKE_C_FLAGS_INIT "-mcpu=${MAPTOOLS_CPU} -mthumb -ffunction-sections -fdata-sections")
