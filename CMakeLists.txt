cmake_minimum_required(VERSION 3.26)
project(hi LANGUAGES C)
