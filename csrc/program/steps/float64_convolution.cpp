#include "program/kinds.h"
#include "program/products.h"

namespace uif::program {
namespace {

// Inputs: x, the weights and a bias. Nothing is fused into it, and its weights are packed in every run.
const Kind kFloat64Convolution("float64_convolution", [](const Parameter& p) -> Work {
  ops::LayerSpec common;
  common.groups = p["geometry"]["groups"].integer();
  common.transposed = p["geometry"]["transposed"].flag();
  common.algorithm = ops::Algorithm::direct;
  return [step = LayerStep(p), common](Run& run) {
    const Tensor &x = run.input(0), &weights = run.input(1), *bias = run.optional(2);
    for (const Tensor* each : {&x, &weights, bias ? bias : &x}) require_type(*each, Type::f64);
    const Sizes &declared = step.window().kernel(), &shape = weights.shape;
    const Sizes kernel = shape.part(std::min(2, shape.size()), shape.size());
    const Sweep sweep = step.window().shape(kernel);
    const bool has_groups = common.groups > 0 && weights.size() > 0 && shape[0] % common.groups == 0;
    if (!has_groups || x.rank() != shape.size() || !(declared.empty() || declared == kernel))
      fail({"weights of shape ", shape, " do not suit the input, the kernel or group=", common.groups});
    if (!weights.is_known()) fail({"its weights depend on the values that are fed"}, Failure::undecided);

    ops::LayerSpec spec = common;
    spec.weights = weights.image(), spec.stride = sweep.strides, spec.dilation = sweep.dilations;
    const ops::Layer layer(spec);
    Sizes sizes;
    ops::LayerCall call = step.size(layer, x.shape, sizes);
    if (bias && bias->shape != Sizes{sizes[1]})
      fail({"a bias of shape ", bias->shape, " does not fit ", sizes[1], " channels"});
    if (bias) call.bias = {bias->data(), DType::f64, sizes[1] > 1 ? bias->strides[0] : bias->item_size()};
    Tensor out = run.allocate(Role::result, x.type, sizes, channels_last_order(x.rank()));
    if (out.size() == 0) return run.give(std::move(out));
    call.x = x.image(), call.out = out.image();
    run.launch("", [&] { layer.run(call); });
    if (run.rows()) describe(run.rows()->back(), layer, call);
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
