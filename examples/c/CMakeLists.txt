cmake_minimum_required(VERSION 3.16)
project(stream LANGUAGES C)

find_package(hi 0.1 REQUIRED)

add_executable(stream stream.c)
target_link_libraries(stream PRIVATE hi::hi)

add_executable(stream-static stream.c)
target_link_libraries(stream-static PRIVATE hi::static)
