#pragma once

#include <chosen/libraries_2.h>
#include <torch/types.h>

namespace pybind11 {}
namespace py = pybind11;

#ifdef LIGHT_HAS_binding
#include <light/module.h>
#endif

#include <chosen/macros_2.h>
