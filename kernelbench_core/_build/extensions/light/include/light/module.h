// PYBIND11_MODULE. Like the real one it is in a system header, so an error names the kernel's line.
#pragma once

#include <light/binding.h>

#pragma GCC system_header  // after the include, which would inherit it

#define PYBIND11_MODULE(name, variable) LIGHT_MODULE(name, variable)
#define LIGHT_MODULE(name, variable)                                             \
  static void pybind11_init_##name(::pybind11::module_&);                        \
  extern "C" __attribute__((visibility("default"))) _object* PyInit_##name() {   \
    return ::kernelbench_light::make_module(#name, [](_object* object) {         \
      ::pybind11::module_ wrapped(object);                                       \
      pybind11_init_##name(wrapped);                                             \
    });                                                                          \
  }                                                                              \
  static void pybind11_init_##name(::pybind11::module_& variable)
