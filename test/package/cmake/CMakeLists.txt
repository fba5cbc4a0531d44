cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)

find_package(yonder 0.1 REQUIRED)
add_executable(c_read c_read.c)
add_executable(gpu_read_client gpu_read_client.cpp)
target_link_libraries(c_read PRIVATE yonder::yonder)
target_link_libraries(gpu_read_client PRIVATE yonder::yonder)
