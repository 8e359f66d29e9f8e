cmake_minimum_required(VERSION 3.18)
project(opsmith LANGUAGES CXX)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "Opsmith runs on Linux only")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

# The objects of one folder of native/, which is also the target's name.
function(add_folder folder)
  file(GLOB sources CONFIGURE_DEPENDS native/${folder}/*.cpp)
  add_library(${folder} OBJECT ${sources})
  target_include_directories(${folder} PUBLIC native native/include)
  set_target_properties(${folder} PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)
  target_compile_options(${folder} PRIVATE -Wall -Wextra)
  if(folder STREQUAL "runtime")
    target_precompile_headers(runtime PRIVATE native/standard.h)
  else()
    target_precompile_headers(${folder} REUSE_FROM runtime)
  endif()
  target_link_libraries(${folder} PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

add_folder(runtime)
add_folder(extensions)
add_folder(acl_host)
add_folder(gpu)
add_folder(graph)
add_folder(frameworks)

# Each of the three has its own copy of the runtime, so they share only C interfaces.
file(GLOB python_sources CONFIGURE_DEPENDS native/python/*.cpp)
nanobind_add_module(_native NOMINSIZE LTO ${python_sources})
target_include_directories(_native SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_compile_options(_native PRIVATE -Wall -Wextra)
target_precompile_headers(_native PRIVATE <nanobind/nanobind.h> native/standard.h)
target_link_libraries(_native PRIVATE runtime extensions gpu graph frameworks)

add_library(opsmith SHARED)
target_link_libraries(opsmith PRIVATE runtime)
add_library(opsmith_acl SHARED)
target_link_libraries(opsmith_acl PRIVATE runtime acl_host)
set_target_properties(opsmith opsmith_acl PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)
# Their threads never end, so they stay loaded. The host library's calls to itself must not reach
# CANN's functions of the same names.
target_link_options(opsmith PRIVATE -Wl,-z,nodelete)
target_link_options(opsmith_acl PRIVATE -Wl,-z,nodelete -Wl,-Bsymbolic-functions)

# The collector is loaded only into a program that is being profiled. It has no runtime of its own.
file(GLOB profiler_sources CONFIGURE_DEPENDS native/profiler/*.cpp)
add_library(opsmith_collector MODULE ${profiler_sources} native/runtime/layout.cpp)
set_target_properties(opsmith_collector PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(opsmith_collector PRIVATE native native/include)
target_compile_options(opsmith_collector PRIVATE -Wall -Wextra)
target_link_libraries(opsmith_collector PRIVATE Threads::Threads rt ${CMAKE_DL_LIBS})
target_link_options(opsmith_collector PRIVATE -Wl,-z,nodelete -Wl,--no-undefined)

install(TARGETS _native LIBRARY DESTINATION opsmith)
install(TARGETS opsmith opsmith_acl opsmith_collector LIBRARY DESTINATION opsmith/lib)
install(DIRECTORY native/include DESTINATION opsmith)
# `opsmith demo` runs these very files.
install(FILES examples/add_one.py examples/vector_addition.py examples/mandelbrot.py
              examples/matmul.py examples/heat.py examples/gravity.py
        DESTINATION opsmith/cli/examples)
