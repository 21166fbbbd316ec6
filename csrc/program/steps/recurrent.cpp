#include "ops/recurrent.h"

#include <cstring>
#include <deque>

#include "program/kinds.h"
#include "program/moves.h"
#include "program/products.h"

namespace uif::program {
namespace {

using ops::Cell;

// The step's inputs. The weights' scales and zero points are only those of 8-bit weights.
enum Input {
  kX,
  kW,
  kR,
  kBias,
  kLengths,
  kFirstH,
  kFirstC,
  kPeepholes,
  kWScales,
  kWZeros,
  kRScales,
  kRZeros
};

void require_shape(const Tensor& x, const Sizes& shape, const char* name) {
  if (x.shape != shape) fail({name, " must have the shape ", shape, ", not ", x.shape});
}

class RecurrentStep {
 public:
  explicit RecurrentStep(const Parameter& p)
      : spec_{p["cell"].choice<Cell>({"RNN", "GRU", "LSTM"}), p["clip"].real(), p["input_forget"].flag(),
              p["linear_before_reset"].flag()},
        hidden_(p["hidden_size"].integer()),
        is_batch_first_(p["layout"].flag()),
        is_quantized_(p["quantized"].flag()) {
    for (const Parameter& given : p["directions"].items()) {
      ops::Direction& direction = directions_.emplace_back();
      direction.is_reversed = given["reversed"].flag();
      const std::vector<Parameter>& functions = given["functions"].items();
      for (size_t i = 0; i < std::min<size_t>(functions.size(), 3); ++i) {
        direction.functions[i] = {
            functions[i]["kind"].choice<ops::GateFunction::Kind>(
                {"kernel", "affine", "thresholdedrelu", "scaledtanh", "elu", "softsign", "softplus"}),
            functions[i]["activation"].activation()};
      }
    }
    if (directions_.empty() || (is_quantized_ && spec_.cell != Cell::lstm)) fail({"there is no such layer"});
    if (!p["weights"]) return;
    for (const Parameter& layer : p["weights"].items()) stored_.push_back(layer.get<const ops::Layer*>());
    if (stored_.size() != directions_.size() * (is_gru() ? 3 : 2)) fail({"some weights are missing"});
  }

  void operator()(Run& run) const {
    const Tensor& given = run.input(kX);
    if (given.type != Type::f64 || is_quantized_) require_type(given, Type::f32);
    if (given.rank() != 3) fail({"X must have three axes, not the shape ", given.shape});
    const Tensor x = time_first(given);
    const int64_t steps = x.shape[0], batch = x.shape[1], count = direction_count();
    const int64_t hidden = stored_.empty() ? check_fed_weights(run, x) : check_stored_weights(x);
    const int64_t width = gate_count(spec_.cell) * hidden;

    const auto by_direction = [&](Input index, int64_t size, const char* name) {
      if (!run.optional(index)) return Tensor();
      require_same_type(x, run.input(index));
      require_shape(run.input(index), {count, size}, name);
      return contiguous(run, run.input(index));
    };
    const Tensor bias = by_direction(kBias, 2 * width, "B"),
                 peepholes = by_direction(kPeepholes, 3 * hidden, "P");
    if (const Tensor* lengths = run.optional(kLengths)) require_shape(*lengths, {batch}, "sequence_lens");
    // The directions lie side by side, as most models then want them.
    const Tensor y = is_batch_first_ ? run.allocate(Role::dense_result, x.type, {batch, steps, count, hidden})
                                     : run.allocate(Role::dense_result, x.type, {steps, count, batch, hidden},
                                                    {0, 2, 1, 3});
    const Tensor h = first_state(run, kFirstH, x, hidden);
    const Tensor c = spec_.cell == Cell::lstm ? first_state(run, kFirstC, x, hidden) : Tensor();

    run.launch(is_quantized_ ? "gemm, int8" : "gemm", [&] {
      const Sizes lengths = read_lengths(run.optional(kLengths), steps);
      std::deque<ops::Layer> packed;
      const std::vector<const ops::Layer*> layers = stored_.empty() ? pack(run, hidden, packed) : stored_;
      ops::Recurrence call{spec_, by_time(x), lengths.empty() ? nullptr : lengths.begin(), directions_};
      const Tensor results = is_batch_first_ ? y.transposed({2, 1, 0, 3}) : y.transposed({1, 0, 2, 3});
      auto layer = layers.begin();
      for (int64_t i = 0; i < count; ++i) {
        const auto part = [i](const Tensor& all) {
          return all.base ? all.data() + i * all.strides[0] : nullptr;
        };
        ops::Direction& direction = call.directions[i];
        direction.input = *layer++, direction.recurrent[0] = *layer++;
        if (is_gru()) direction.recurrent[1] = *layer++;
        direction.bias = part(bias), direction.peepholes = part(peepholes);
        direction.h = part(h), direction.c = part(c);
        direction.y = by_time(results);
        direction.y.data = part(results);
        // ONNX Runtime ends an empty sequence with states of zero, whatever they began as.
        for (int64_t sample = 0; sample < batch; ++sample) {
          if ((lengths.empty() ? steps : lengths[sample]) > 0) continue;
          for (std::byte* state : {direction.h, direction.c}) {
            if (state) std::memset(state + sample * hidden * x.item_size(), 0, hidden * x.item_size());
          }
        }
      }
      ops::recur(call);
    });
    if (run.rows()) {
      run.rows()->back().flops = 2 * static_cast<double>(y.size()) * gate_count(spec_.cell) *
                                 static_cast<double>(x.shape[2] + hidden);
    }
    run.give(y);
    run.give(time_first(h), 1);
    if (spec_.cell == Cell::lstm) run.give(time_first(c), 2);
  }

 private:
  bool is_gru() const { return spec_.cell == Cell::gru; }
  int64_t direction_count() const { return static_cast<int64_t>(directions_.size()); }
  // Its own inverse.
  Tensor time_first(const Tensor& x) const { return is_batch_first_ ? x.transposed({1, 0, 2}) : x; }

  // Of a tensor that ends in (time, batch, channels).
  static ops::View by_time(const Tensor& x) {
    ops::View view{x.data(), facts(x.type).dtype, {1, 1}};
    std::copy(x.shape.end() - 3, x.shape.end(), view.shape.begin() + 2);
    std::copy(x.strides.end() - 3, x.strides.end(), view.strides.begin() + 2);
    return view;
  }

  // Contiguous, as (directions, batch, hidden).
  Tensor first_state(Run& run, Input index, const Tensor& x, int64_t hidden) const {
    static constexpr int64_t kZero = 0;  // in every type
    const Tensor state = run.allocate(Role::temporary, x.type, {direction_count(), x.shape[1], hidden});
    const Tensor* given = run.optional(index);
    if (given) require_shape(*given, time_first(state).shape, index == kFirstH ? "initial_h" : "initial_c");
    return copy(run, given ? time_first(*given) : Tensor::scalar(x.type, &kZero), state);
  }

  static Sizes read_lengths(const Tensor* given, int64_t steps) {
    Sizes lengths = read_integers(given);
    for (const int64_t length : lengths) {
      if (length < 0 || length > steps)
        fail({"a length of ", length, " does not fit a sequence of ", steps, " steps"});
    }
    return lengths;
  }

  // Where each of a direction's layers begins and ends among the gates.
  std::vector<std::pair<int, int>> gates_of_layers() const {
    if (is_gru()) return {{0, 3}, {0, 2}, {2, 3}};
    return {{0, gate_count(spec_.cell)}, {0, gate_count(spec_.cell)}};
  }

  // These two return the hidden size.
  int64_t check_stored_weights(const Tensor& x) const {
    const int64_t hidden = stored_[1]->spec().in_channels();
    const auto gates = gates_of_layers();
    for (size_t i = 0; i < stored_.size(); ++i) {
      const ops::LayerSpec& spec = stored_[i]->spec();
      const auto [first, end] = gates[i % gates.size()];
      const int64_t in = i % gates.size() ? hidden : x.shape[2], out = (end - first) * hidden;
      if (spec.in_channels() != in)
        fail({"the weights are for ", spec.in_channels(), " input channels, not ", in});
      if (is_quantized_ ? !is_8bit(spec.weights.type) : spec.weights.type != facts(x.type).dtype)
        fail({"the weights do not go with an input of ", x.type}, Failure::of_types);
      if (is_quantized_) check_terms(in);
      if (hidden < 1 || spec.transposed || spec.groups != 1 || spec.stride != ops::Spatial{1, 1, 1} ||
          spec.weights.shape != ops::Shape{out, 1, 1, 1, in})
        fail({"the weights are not those of this layer"});
    }
    return hidden;
  }

  int64_t check_fed_weights(const Run& run, const Tensor& x) const {
    const Tensor &w = run.input(kW), &r = run.input(kR);
    if (r.rank() != 3 || r.size() == 0)
      fail({"R must have three axes and not be empty, but its shape is ", r.shape});
    const int64_t hidden = r.shape[is_quantized_ ? 1 : 2], width = gate_count(spec_.cell) * hidden;
    if (hidden_ && hidden_ != hidden) fail({"hidden_size=", hidden_, " does not fit R of shape ", r.shape});
    const int64_t count = direction_count();
    for (const Input index : {kW, kR}) {
      const Tensor& weights = index == kW ? w : r;
      const int64_t in = index == kW ? x.shape[2] : hidden;
      require_shape(weights, is_quantized_ ? Sizes{count, in, width} : Sizes{count, width, in},
                    index == kW ? "W" : "R");
      if (!is_quantized_) {
        require_same_type(x, weights);
        continue;
      }
      const Tensor &scales = run.input(scales_of(index)), &zero_points = run.input(scales_of(index) + 1);
      if (!is_byte(weights.type)) require_type(weights, Type::i8);
      require_type(scales, Type::f32), require_same_type(weights, zero_points);
      for (const Tensor* each : {&scales, &zero_points})
        require_shape(*each, each->rank() > 1 ? Sizes{count, width} : Sizes{count}, "a scale or zero point");
      check_terms(in);
    }
    return hidden;
  }

  static int scales_of(Input weights) { return weights == kW ? kWScales : kRScales; }

  // For weights that the model computes or is fed.
  std::vector<const ops::Layer*> pack(const Run& run, int64_t hidden, std::deque<ops::Layer>& packed) const {
    std::vector<const ops::Layer*> layers;
    for (int64_t i = 0; i < direction_count(); ++i) {
      Input index = kW;
      for (const auto& [first, end] : gates_of_layers()) {
        const Tensor& all = run.input(index);
        const Tensor weights = (is_quantized_ ? all.transposed({2, 1, 0}) : all.transposed({1, 2, 0}))
                                   .sliced(2, i, 1)
                                   .sliced(0, first * hidden, (end - first) * hidden);
        ops::LayerSpec spec;
        spec.weights = weights.image();
        std::vector<float> scales;
        std::vector<std::int32_t> zero_points;
        if (is_quantized_) {
          const std::vector<double> reals = read_reals(run.input(scales_of(index)).sliced(0, i, 1));
          const Sizes integers = read_integers(run.input(scales_of(index) + 1).sliced(0, i, 1));
          for (int64_t j = 0; j < weights.shape[0]; ++j) {
            scales.push_back(static_cast<float>(reals[reals.size() > 1 ? j : 0]));
            zero_points.push_back(static_cast<std::int32_t>(integers[integers.size() > 1 ? j : 0]));
          }
          spec.quantization = {scales.data(), zero_points.data()};
        }
        layers.push_back(&packed.emplace_back(spec));
        index = kR;
      }
    }
    return layers;
  }

  ops::CellSpec spec_;
  int64_t hidden_;  // 0 if the model does not say
  bool is_batch_first_, is_quantized_;
  std::vector<ops::Direction> directions_;
  std::vector<const ops::Layer*> stored_;  // each direction's, in the order of gates_of_layers
};

const Kind kRecurrent("recurrent", [](const Parameter& p) -> Work { return RecurrentStep(p); });

}  // namespace
}  // namespace uif::program
