// Each kind of argument, result and overload that the light headers bind.
#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/ScalarType.h>
#include <torch/library.h>

template <typename T> T same(T value) { return value; }
template <typename T> void echo(py::module_& m, const char* name) { m.def(name, &same<T>); }

const char* which(int) { return "int"; }
const char* which(double) { return "double"; }
const char* which(const std::string&) { return "string"; }

void thrower(int way) {
  if (way == 0) throw std::invalid_argument("invalid");
  if (way == 1) throw std::out_of_range("out of range");
  TORCH_CHECK_INDEX(way != 2, "index");
  TORCH_CHECK(way != 3, "check");
  if (way == 4) throw way;
}

std::vector<torch::Tensor> allocated(const torch::Tensor& x) {
  using at::detail::empty_cpu;
  using at::detail::empty_strided_cpu;
  auto base = empty_cpu({2}, at::kInt);
  base.data_ptr<int>()[0] = base.size(0);
  at::Tensor copied(base), assigned, moved;
  assigned = base;
  moved = empty_cpu(x.sizes(), x.dtype());
  std::vector<torch::Tensor> all{copied, assigned, moved, std::move(base)};
  all.push_back(empty_cpu({1, 2, 2, 2}, at::kHalf, false, at::MemoryFormat::ChannelsLast));
  all.push_back(empty_cpu({1, 2, 2, 2}, x.options().memory_format(at::MemoryFormat::ChannelsLast)));
  all.push_back(empty_cpu({3}, x.options().requires_grad(true)));
  all.push_back(empty_cpu({3}, at::TensorOptions()));
  all.push_back(empty_cpu({3}, at::kLong, {}, {}, {}, {}));
  all.push_back(empty_strided_cpu({2, 3}, {1, 2}, at::kDouble));
  all.push_back(empty_strided_cpu({2, 3}, {1, 4}, x.options().dtype(at::kShort)));
  all.push_back(empty_strided_cpu({2}, {3}, x.type().scalarType(), {}, x.device(), x.type().is_cuda()));
  for (auto& each : all) each.zero_();
  return all;
}

void bind_every_kind(py::module_& m) {
  using std::optional, std::pair, std::string, std::tuple, std::vector, torch::Tensor;
  echo<int8_t>(m, "int8");
  echo<uint16_t>(m, "uint16");
  echo<at::Scalar>(m, "scalar");
  echo<at::Device>(m, "device");
  echo<vector<string>>(m, "strings");
  echo<vector<bool>>(m, "flags");
  echo<vector<vector<int64_t>>>(m, "nested");
  echo<vector<optional<Tensor>>>(m, "maybe_tensors");
  echo<optional<vector<float>>>(m, "maybe_floats");
  echo<optional<at::ScalarType>>(m, "maybe_dtype");
  echo<std::array<int, 2>>(m, "two_ints");
  echo<pair<string, string>>(m, "two_strings");
  echo<tuple<int, optional<double>, vector<string>>>(m, "triple");
  echo<std::map<string, vector<pair<int, bool>>>>(m, "ordered");
  echo<std::unordered_map<int, double>>(m, "hashed");
  m.def("sizes", [](at::IntArrayRef sizes) { return sizes.vec(); });
  m.def("sizes_of", [](const Tensor& x) { return x.sizes(); });
  m.def("references", [](Tensor& x) { return tuple<Tensor&, const Tensor&>(x, x); });
  m.def("grown", [](vector<int>& values) -> vector<int> { return values.push_back(1), values; });
  m.def("moved", [](vector<string>&& values) { return std::make_pair(values.size(), "left"); });
  m.def("not_utf8", [](int) { return vector<string>{"a", "\xff"}; });

  m.def("repeated", &same<int>, "First.").def("repeated", &same<int>, "Second.");
  // An exact fit wins over an earlier one that needs converting.
  m.def("which", py::overload_cast<double>(&which));
  m.def("which", static_cast<const char* (*)(int)>(&which));
  m.def("which", py::overload_cast<const string&>(&which));
  m.def("which", [](bool) { return "bool"; });
  m.def("which", [](vector<double>) { return "doubles"; });
  m.def("which", [](const pair<int, int>&) { return "pair"; });
  m.def("which", [](vector<int>) { return "ints"; });
  m.def("which", [](std::map<string, float>) { return "map"; });
  m.def("which", [](optional<Tensor>) { return "tensor"; });
  m.def("named", &same<float>, py::arg("x").noconvert());
  m.def("named", [](int x, vector<string> y) { return tuple(x, y); }, py::arg("x"),
        py::arg("y") = vector<string>{"a"});
  m.def("named", [](string x, optional<int> y, string z) { return tuple(x, y, z); },
        py::arg("x") = "b", py::arg("y") = nullptr, py::arg("z").noconvert() = "c");

  m.def("plain_thrower", thrower).def("wrapped_thrower", torch::wrap_pybind_function(thrower));
  m.def("wrapped_thrower", [](double) { return "not tried after an error"; });
}
