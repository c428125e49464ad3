#pragma once

#include <chosen/libraries_0.h>
#ifdef LIGHT_HAS_half
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#endif

#include <light/dispatch.h>
#include <light/empty.h>
#include <light/tensor.h>

#include <chosen/operators.h>

#include <chosen/macros_0.h>
