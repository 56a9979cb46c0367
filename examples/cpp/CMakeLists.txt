# python examples/cpp/tune.py build/row_sums.cuh
# cmake -S examples/cpp -B build && cmake --build build
# build/row_sums 512 1000
cmake_minimum_required(VERSION 3.18)
project(row_sums LANGUAGES CUDA)

add_executable(row_sums main.cu)
target_compile_features(row_sums PRIVATE cuda_std_17)
target_include_directories(row_sums PRIVATE ${CMAKE_BINARY_DIR})
target_link_libraries(row_sums PRIVATE ${CMAKE_DL_LIBS})
# The header holds its kernels ready compiled, for each card that they were tuned on.
set_target_properties(row_sums PROPERTIES CUDA_ARCHITECTURES OFF)
