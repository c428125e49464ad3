// Much of what the light headers offer on the host. Both builds must give the same answers.
#include <torch/extension.h>

#include "bindings.h"

using torch::Tensor;

std::vector<Tensor> made(Tensor x) {
  auto options = torch::TensorOptions().dtype(torch::kFloat64).device(x.device());
  std::vector<int64_t> sizes = x.sizes().vec();
  sizes.push_back(2);
  return {torch::zeros(sizes, options),
          torch::ones({2, 3}, torch::kInt32),
          torch::full({2}, 7),
          torch::full({2}, 7.5f),
          torch::full({}, true),
          torch::arange(1, 9, 2, x.options()),
          torch::eye(2, torch::device(torch::kCPU).dtype(x.dtype())),
          torch::zeros_like(x, torch::kLong),
          torch::ones_like(x.t(), x.options(), at::MemoryFormat::Contiguous),
          at::empty({0, 4}, torch::TensorOptions().device("cpu")),
          torch::ones(3, x.options().requires_grad(true))};
}

std::vector<Tensor> computed(const Tensor& x) {
  Tensor y = x.clone(), same = y;
  y += 1;
  y *= x;
  y[0] = 5;
  y[1] = x[2];
  same = same.t();
  return {y, same, same.contiguous(), -x / 2 + 3 * x - x % 2, 1 / x, x > 0, 0.5 <= x,
          x.sum(), x.sum(1), x.sum({-2, 1}, true), x.mean(-1), x.var(1), x.var(false), x.std(0),
          x.view({-1, 2}), x.slice(1, 1), x.slice(0, INT64_MIN, 2), x.unsqueeze(0).expand({2, -1, -1}),
          x.to(torch::kHalf), x.to(torch::kCPU), x.to(x.device(), torch::kInt), x.to(y.dtype()),
          x.to(x.options().dtype(torch::kDouble)), x.clamp(-0.5, 0.5), x.clamp(c10::nullopt, 0),
          x.div(0.3, "floor"), torch::cat({x, y}, 1), torch::stack(std::vector<Tensor>{x, y}),
          torch::matmul(x, y.transpose(0, 1)), torch::softmax(x, 1), torch::gelu(x, "tanh"),
          torch::conv1d(x.unsqueeze(1), torch::ones({1, 1, 2}), {}, 2, 1),
          torch::layer_norm(x, {4}), std::get<1>(x.max(1)), x.chunk(2, 1)[1], exp(x), x.cpu()};
}

std::tuple<int64_t, double, bool, std::string, std::vector<int64_t>> described(Tensor& x) {
  bool plain = x.defined() && !Tensor().defined() && !x.is_cuda() && x.is_contiguous() &&
               x.dtype() == torch::kFloat32 && x.scalar_type() != at::kDouble &&
               x.device().type() == torch::kCPU && x.sizes() == x.clone().sizes() &&
               x.sizes() != torch::IntArrayRef({4, 3}) && x.sizes().back() == x.size(-1);
  Tensor source = x, target;
  target = std::move(source);
  plain = plain && !source.defined() && target.const_data_ptr<const float>() == x.data_ptr();
  double first = x[0][0].item<float>() + x[0][1].item().toDouble() + abs(-0.5f);
  AT_DISPATCH_ALL_TYPES_AND(at::ScalarType::Half, x.scalar_type(), "described",
                            [&] { first += x.accessor<scalar_t, 2>()[1][1]; });
  return {x.dim() + x.numel() + x.stride(0) + x.element_size() + x.get_device(), first, plain,
          c10::toString(x.scalar_type()), x.strides().vec()};
}

double taken(int count, float factor, bool flag, at::IntArrayRef sizes, std::vector<double> weights,
             torch::optional<Tensor> maybe, const std::string& text) {
  return count * factor + flag + sizes[1] + weights.at(0) + (maybe ? maybe->numel() : -1) + text.size();
}

void refused(Tensor x, int way) {
  TORCH_CHECK(way != 0, "sizes ", x.sizes(), ", ", x.scalar_type(), ' ', x.dtype(), " on ", x.device(), 1.5, 2u);
  if (way == 1) AT_ERROR("way ", way, std::string(" is closed"));
  if (way == 2) throw std::runtime_error("thrown");
  if (way == 3) x.data_ptr<int>();
  if (way == 4) x.size(5);
  if (way == 5) AT_DISPATCH_INTEGRAL_TYPES(x.scalar_type(), "counting", [] {});
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.doc() = "Samples.";
  m.def("made", &made).def("computed", computed).def("described", &described, "Facts.");
  m.def("taken", &taken, py::arg("count"), py::arg("factor"), py::arg("flag"), py::arg("sizes"),
        py::arg("weights"), py::arg("maybe") = py::none(), py::arg("text") = std::string("four"));
  m.def("refused", torch::wrap_pybind_function(refused));
  m.def("twice", [](Tensor x) { return x * 2; });
  m.def("allocated", allocated);
  bind_every_kind(m);
}
