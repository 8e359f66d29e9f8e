cmake_minimum_required(VERSION 3.18)
project(opsmith LANGUAGES CXX)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "Opsmith runs on Linux only")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

file(GLOB runtime_sources CONFIGURE_DEPENDS native/runtime/*.cpp)
add_library(opsmith_runtime STATIC ${runtime_sources})
target_include_directories(opsmith_runtime PUBLIC native native/include)
set_target_properties(opsmith_runtime PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)
target_compile_options(opsmith_runtime PRIVATE -Wall -Wextra)
target_link_libraries(opsmith_runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB python_sources CONFIGURE_DEPENDS native/python/*.cpp)
nanobind_add_module(_native NOMINSIZE LTO ${python_sources})
target_include_directories(_native SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_compile_options(_native PRIVATE -Wall -Wextra)
target_link_libraries(_native PRIVATE opsmith_runtime)

install(TARGETS _native LIBRARY DESTINATION opsmith)
install(DIRECTORY native/include DESTINATION opsmith)
# `opsmith demo` runs these very files.
install(FILES examples/add_one.py examples/vector_addition.py examples/mandelbrot.py
        DESTINATION opsmith/cli/examples)
