#include "program/kinds.h"
#include "program/moves.h"
#include "runtime/interrupt.h"

namespace uif::program {
namespace {

int64_t read_one(const Tensor& x, const char* what) {
  if (x.size() != 1) fail({"the ", what, " must be one value, not of the shape ", x.shape});
  return read_integers(x)[0];
}

// Inputs: the condition, and then what both blocks take.
const Kind kIf("if", [](const Parameter& p) -> Work {
  return [when_true = Block(p["when_true"]), when_false = Block(p["when_false"])](Run& run) {
    run.enter(read_one(run.input(0), "condition") ? when_true : when_false, 1);
  };
});

// One output of a loop's body, from all its trips. It grows by doubling, as the loop may end at any time.
class Stack {
 public:
  explicit Stack(const Parameter& empty)
      : type_(empty["dtype"].get<Type>()), item_shape_(empty["shape"].integers()) {}

  void push(Run& run, const Tensor& item, int64_t most) {
    constexpr int64_t kFirstRoom = 8;
    if (count_ == 0) item_shape_ = item.shape;
    if (item.shape != item_shape_)
      fail({"trip ", count_, " scans the shape ", item.shape, ", and those before it ", item_shape_});
    if (!room_ || count_ == room_->shape[0]) {
      const Sizes shape = Sizes{std::min(most, std::max(kFirstRoom, 2 * count_))} + item_shape_;
      Tensor larger = run.allocate(Role::temporary, type_, shape);
      if (room_) copy(run, *room_, larger.sliced(0, 0, count_));
      room_ = std::move(larger);
    }
    copy(run, item, room_->sliced(0, count_++, 1));
  }

  Tensor whole(Run& run) const {
    return room_ ? room_->sliced(0, 0, count_) : run.allocate(Role::temporary, type_, Sizes{0} + item_shape_);
  }

 private:
  Type type_;
  Sizes item_shape_;
  std::optional<Tensor> room_;
  int64_t count_ = 0;
};

// Inputs: the most trips, the carried values with the condition first, and what else the body reads. The body
// takes the trip's number in place of the first, and gives the carried values and then the scanned ones.
const Kind kLoop("loop", [](const Parameter& p) -> Work {
  const Block block(p["body"]);
  const std::vector<Stack> empty(p["scanned"].items().begin(), p["scanned"].items().end());
  const int64_t count = p["carried"].integer();
  if (count < 1 || static_cast<size_t>(count) + empty.size() != block.outputs().size())
    fail({"a loop's body must give a condition, and each carried and scanned value"});
  return [body = block, empty, carried = static_cast<int>(count)](Run& run) {
    if (run.rehearses()) fail({"its trips are known only by running it"}, Failure::undecided);
    const int64_t most = run.optional(0) ? read_one(run.input(0), "trip count") : INT64_MAX;
    std::vector<Stack> stacks = empty;
    std::vector<Tensor> state;
    for (int i = 1; i <= carried; ++i) state.push_back(run.take(i));
    for (int64_t trip = 0; trip < most && read_one(state[0], "condition"); ++trip) {
      runtime::check_interrupt();
      state.insert(state.begin(), run.allocate(Role::temporary, Type::i64, {}));
      *state[0].as<int64_t>() = trip;
      for (int i = carried + 1; i < run.inputs(); ++i) state.push_back(run.input(i));
      state = run.call(body, std::move(state));
      for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push(run, state[carried + i], most);
      state.resize(carried);
    }
    int index = 0;
    for (int i = 1; i < carried; ++i) run.give(std::move(state[i]), index++);
    for (const Stack& stack : stacks) run.give(stack.whole(run), index++);
  };
});

// A function of the caller's, for work too rare to have a kernel.
const Kind kHost("host", [](const Parameter& p) -> Work {
  return [function = p["function"].get<Work>()](Run& run) {
    if (!run.computes()) fail({"its sizes are known only by running it"}, Failure::undecided);
    run.launch("numpy", [&] { function(run); });
  };
});

}  // namespace
}  // namespace uif::program
