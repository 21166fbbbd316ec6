// Recurrent layers, as ONNX defines them. A sample's bits do not depend on the rest of its batch, unless the
// weights have 8 bits: the inputs and each step's states are then quantized by the range of them all.
#pragma once

#include <cmath>
#include <vector>

#include "ops/layer.h"

namespace uif::ops {

enum class Cell { rnn, gru, lstm };

constexpr int gate_count(Cell cell) { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }

struct GateFunction {
  enum Kind { kernel, affine, thresholded_relu, scaled_tanh, elu, softsign, softplus } kind;
  Activation activation;  // The other kinds read only its alpha and beta.
};

struct CellSpec {
  Cell cell;
  double clip = HUGE_VAL;
  bool input_forget = false, linear_before_reset = false;
};

struct Direction {
  bool is_reversed;
  GateFunction functions[3];  // f, g and h
  // Linear layers. A GRU's recurrent weights come in two: those of its gates, and those of its candidate.
  const Layer *input, *recurrent[2];
  const byte *bias, *peepholes;  // contiguous, or null
  View y;                        // (1, 1, time, batch, hidden), with dense channels
  byte *h, *c;                   // (batch, hidden), contiguous: the first state, which becomes the last
};

struct Recurrence {
  CellSpec spec;
  View x;                  // (1, 1, time, batch, channels), of float32 or float64 like all but 8-bit weights
  const int64_t* lengths;  // of each sample, or null; beyond it y is zero, and the state stays
  std::vector<Direction> directions;
};

void recur(const Recurrence& call);

}  // namespace uif::ops
