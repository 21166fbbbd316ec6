// Time goes in blocks. One product projects a block's inputs, and each step then adds its recurrent product
// to its own rows of that, in place.
#include "ops/recurrent.h"

#include "ops/copy.h"
#include "ops/partition.h"
#include "runtime/buffer.h"
#include "runtime/registry.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

namespace uif::ops {
namespace {

constexpr int64_t kBlockRows = 192;  // enough to pay for reading the input's weights

// As DynamicQuantizeLinear does it.
View quantized(const kernels::KernelTable& table, const View& x, byte* to) {
  const View floats = dense_view(to, DType::f32, x.shape);
  copy(table, x, floats);
  const auto extreme = [&](float sign) {
    return sign * std::max(table.tensor.maximum_of(reinterpret_cast<float*>(to), x.size(), sign), 0.0f);
  };
  const float low = extreme(-1), step = (extreme(1) - low) / 255;
  View bytes = dense_view(to, DType::u8, x.shape);
  if (step > 0 && step < HUGE_VALF)
    bytes.quantization = {step, static_cast<std::int32_t>(std::min(std::rint(-low / step), 255.0f))};
  copy(table, x, bytes);
  if (!std::isfinite(step)) bytes.quantization.scale = NAN;
  return bytes;
}

template <class T>
class Sweep {
 public:
  Sweep(const Recurrence& call, const Direction& direction, const View& x, int64_t block_steps)
      : table_(runtime::active_kernels()),
        spec_(call.spec),
        d_(direction),
        lengths_(call.lengths),
        x_(x),
        batch_(x.shape[kWidth]),
        hidden_(direction.y.shape[kChannel]),
        width_(gate_count(spec_.cell) * hidden_),
        block_steps_(block_steps),
        gates_(static_cast<size_t>(block_steps * batch_ * width_) * sizeof(T)) {
    if (!d_.bias) return;
    const T* both = reinterpret_cast<const T*>(d_.bias);
    bias_.assign(both, both + width_);
    for (int64_t i = 0; i < (resets_product() ? 2 * hidden_ : width_); ++i) bias_[i] += both[width_ + i];
  }

  void project(int64_t block) const {
    const auto [first, count] = times(block);
    LayerCall call;
    call.x = x_.slice(kHeight, first, count);
    call.out = dense_view(gates_.data(), kType, {1, 1, count, batch_, width_});
    if (d_.bias) call.bias = vector(bias_.data());
    d_.input->run(call);
  }

  // Takes some samples through a block that has been projected.
  void advance(int64_t block, int64_t sample, int64_t samples) const {
    const auto [first, count] = times(block);
    runtime::Scratch scratch;
    T* const spare = reinterpret_cast<T*>(scratch.take(static_cast<size_t>(samples * hidden_) * sizeof(T)));
    T* const h = reinterpret_cast<T*>(d_.h) + sample * hidden_;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t step = d_.is_reversed ? count - 1 - i : i, time = first + step;
      T* const gates = reinterpret_cast<T*>(gates_.data()) + (step * batch_ + sample) * width_;
      const auto is_live = [&](int64_t row) { return !lengths_ || time < lengths_[sample + row]; };
      bool has_work = false;
      for (int64_t row = 0; row < samples && !has_work; ++row) has_work = is_live(row);
      if (has_work) add_product(*d_.recurrent[0], h, gates, samples);
      if (has_work && spec_.cell == Cell::gru) prepare_candidates(h, gates, spare, samples);
      for (int64_t row = 0; row < samples; ++row) {
        T* const y = reinterpret_cast<T*>(d_.y.data + time * d_.y.strides[kHeight] +
                                          (sample + row) * d_.y.strides[kWidth]);
        if (is_live(row)) {
          finish_cell(gates + row * width_, h + row * hidden_, sample + row, y);
          std::copy_n(y, hidden_, h + row * hidden_);
        } else {
          std::fill_n(y, hidden_, T{0});
        }
      }
    }
  }

 private:
  static constexpr DType kType = sizeof(T) == 4 ? DType::f32 : DType::f64;
  static constexpr int64_t kSize = sizeof(T);

  static Vector vector(const T* values) { return {reinterpret_cast<const byte*>(values), kType, kSize}; }
  static View matrix(T* values, int64_t rows, int64_t columns, int64_t stride) {
    return {
        reinterpret_cast<byte*>(values), kType, {1, 1, 1, rows, columns}, {0, 0, 0, stride * kSize, kSize}};
  }
  bool resets_product() const { return spec_.cell == Cell::gru && spec_.linear_before_reset; }

  // A block's earliest time, and its number of steps.
  std::pair<int64_t, int64_t> times(int64_t block) const {
    const int64_t steps = x_.shape[kHeight], done = block * block_steps_;
    const int64_t count = std::min(block_steps_, steps - done);
    return {d_.is_reversed ? steps - done - count : done, count};
  }

  void add_product(const Layer& layer, T* states, T* gates, int64_t rows) const {
    runtime::Scratch scratch;
    LayerCall call;
    call.x = matrix(states, rows, hidden_, hidden_);
    if (is_8bit(layer.spec().weights.type))
      call.x = quantized(table_, call.x, scratch.take(static_cast<size_t>(call.x.bytes())));
    call.residual = call.out = matrix(gates, rows, layer.spec().out_channels(), width_);
    layer.run(call);
  }

  // Of a GRU: activates the update and reset gates, and completes the candidates' sums.
  void prepare_candidates(T* h, T* gates, T* spare, int64_t rows) const {
    const int64_t n = hidden_;
    if (resets_product()) {
      LayerCall call;
      call.x = matrix(h, rows, n, n), call.out = matrix(spare, rows, n, n);
      if (d_.bias) call.bias = vector(reinterpret_cast<const T*>(d_.bias) + width_ + 2 * n);
      d_.recurrent[1]->run(call);
    }
    for (int64_t row = 0; row < rows; ++row) {
      T *update = gates + row * width_, *reset = update + n, *candidate = reset + n, *other = spare + row * n;
      activate_gate(0, update, 2 * n);
      if (resets_product()) {
        add_products(candidate, reset, other);
      } else {
        for (int64_t i = 0; i < n; ++i) other[i] = reset[i] * h[row * n + i];
      }
    }
    if (!resets_product()) add_product(*d_.recurrent[1], spare, gates + 2 * n, rows);
  }

  void finish_cell(T* gates, const T* h, int64_t sample, T* y) const {
    const int64_t n = hidden_;
    if (spec_.cell == Cell::lstm) return finish_lstm(gates, reinterpret_cast<T*>(d_.c) + sample * n, y);
    if (spec_.cell == Cell::rnn) {
      std::copy_n(gates, n, y);
      return activate_gate(0, y, n);
    }
    T *update = gates, *candidate = gates + 2 * n;
    activate_gate(1, candidate, n);
    for (int64_t i = 0; i < n; ++i) y[i] = (1 - update[i]) * candidate[i] + update[i] * h[i];
  }

  void finish_lstm(T* gates, T* c, T* y) const {
    const int64_t n = hidden_;
    T *input = gates, *output = input + n, *forget = output + n, *candidate = forget + n;
    const T* peepholes = reinterpret_cast<const T*>(d_.peepholes);
    if (peepholes) {
      add_products(input, peepholes, c), add_products(forget, peepholes + 2 * n, c);
      activate_gate(0, input, n), activate_gate(0, forget, n);
    } else {
      activate_gate(0, gates, 3 * n);
    }
    activate_gate(1, candidate, n);
    for (int64_t i = 0; i < n && spec_.input_forget; ++i) forget[i] = 1 - input[i];
    for (int64_t i = 0; i < n; ++i) c[i] = forget[i] * c[i] + input[i] * candidate[i];
    if (peepholes) add_products(output, peepholes + n, c), activate_gate(0, output, n);
    std::copy_n(c, n, y);
    activate(d_.functions[2], y, n);
    for (int64_t i = 0; i < n; ++i) y[i] *= output[i];
  }

  void add_products(T* sums, const T* a, const T* b) const {
    for (int64_t i = 0, n = hidden_; i < n; ++i) sums[i] += a[i] * b[i];
  }

  void activate_gate(int function, T* x, int64_t count) const {
    if (spec_.clip < HUGE_VAL) run_kernel({ActivationKind::clamp, -spec_.clip, spec_.clip}, x, count);
    activate(d_.functions[function], x, count);
  }

  void run_kernel(const Activation& activation, T* x, int64_t count) const {
    (kType == DType::f32 ? table_.f32 : table_.f64)
        .activate(activation, reinterpret_cast<byte*>(x), 0, 1, count);
  }

  void activate(const GateFunction& function, T* x, int64_t count) const {
    const auto alpha = static_cast<T>(function.activation.alpha),
               beta = static_cast<T>(function.activation.beta);
    const auto map = [&](auto rule) { std::transform(x, x + count, x, rule); };
    switch (function.kind) {
      case GateFunction::kernel:
        return run_kernel(function.activation, x, count);
      case GateFunction::affine:
        return map([=](T v) { return alpha * v + beta; });
      case GateFunction::thresholded_relu:
        return map([=](T v) { return v < alpha ? 0 : v; });
      case GateFunction::scaled_tanh:
        return map([=](T v) { return alpha * std::tanh(beta * v); });
      case GateFunction::elu:
        return map([=](T v) { return v < 0 ? alpha * std::expm1(v) : v; });
      case GateFunction::softsign:
        return map([](T v) { return v / (1 + std::abs(v)); });
      case GateFunction::softplus:
        return map([](T v) { return std::max(v, T{0}) + std::log1p(std::exp(-std::abs(v))); });
    }
  }

  const kernels::KernelTable& table_;
  const CellSpec& spec_;
  const Direction& d_;
  const int64_t* lengths_;
  View x_;
  int64_t batch_, hidden_, width_, block_steps_;
  runtime::Buffer gates_;
  std::vector<T> bias_;  // all that can be added before the steps
};

template <class T>
void run_sweeps(const Recurrence& call) {
  const int64_t steps = call.x.shape[kHeight], batch = call.x.shape[kWidth];
  const View& weights = call.directions[0].recurrent[0]->spec().weights;
  const bool quantizes = is_8bit(weights.type);
  const runtime::Buffer bytes =
      quantizes ? runtime::Buffer(static_cast<size_t>(call.x.bytes())) : runtime::Buffer();
  const View x = quantizes ? quantized(runtime::active_kernels(), call.x, bytes.data()) : call.x;
  const Cuts blocks = Cuts::of_at_most(steps, 1, divide_up(kBlockRows, batch));
  const int64_t block_steps = blocks.longest();
  std::vector<Sweep<T>> sweeps;
  for (const Direction& direction : call.directions) sweeps.emplace_back(call, direction, x, block_steps);

  // Directions and samples need not wait for each other. If they are too few, each product is shared instead.
  const auto directions = static_cast<int64_t>(sweeps.size());
  const double step_work = static_cast<double>(batch) * static_cast<double>(weights.size());
  int threads = threads_for(step_work * static_cast<double>(directions * block_steps));
  const Cuts samples{batch, 1, quantizes ? 1 : std::min(batch, divide_up(threads, directions))};
  if (directions * samples.parts < threads_for(step_work)) threads = 1;
  const int64_t tasks = directions * samples.parts;
  for (int64_t block = 0; block * block_steps < steps; ++block) {
    for (const Sweep<T>& sweep : sweeps) sweep.project(block);
    if (threads == 1 || tasks == 1) {
      for (const Sweep<T>& sweep : sweeps) sweep.advance(block, 0, batch);
      continue;
    }
    runtime::parallel_for(tasks, threads, [&](int64_t task) {
      const runtime::WorkAlone alone(true);
      const int64_t part = take_digit(task, samples.parts);
      sweeps[task].advance(block, samples.begin(part), samples.size(part));
    });
  }
}

}  // namespace

void recur(const Recurrence& call) {
  if (call.x.pixels() == 0) return;
  call.x.type == DType::f64 ? run_sweeps<double>(call) : run_sweeps<float>(call);
}

}  // namespace uif::ops
