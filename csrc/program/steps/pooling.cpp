#include "ops/tensor/resample.h"
#include "program/kinds.h"
#include "program/moves.h"
#include "program/window.h"

namespace uif::program {
namespace {

// Without a window, the whole image is one. An average of 8-bit data has the encodings "input" and "result".
const Kind kPool("pool", [](const Parameter& p) -> Work {
  const bool average = p["average"].flag(), count_padding = p["count_padding"].flag();
  const Encoding input = p["input"].encoding(), result = p["result"].encoding();
  return [=, window = Window(p["window"]), ceil_mode = p["ceil_mode"].flag()](Run& run) {
    const Tensor& x = run.input(0);
    if (average || !is_byte(x.type)) require_type(x, input.type);
    const Sizes kernel =
        window.kernel().empty() ? x.shape.part(std::min(2, x.rank()), x.rank()) : window.kernel();
    const Sweep sweep = window.sweep(kernel, x.shape, ceil_mode);
    const Tensor source = channels_last(run, x);
    Tensor out = run.allocate(Role::result, average ? result.type : x.type, x.shape.part(0, 2) + sweep.output,
                              channels_last_order(x.rank()));
    run.launch("", [&] {
      ops::tensor::pool(
          source.image(input.quantization), out.image(result.quantization),
          {sweep.kernel, sweep.strides, sweep.dilations, sweep.before, sweep.after, average, count_padding});
    });
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
