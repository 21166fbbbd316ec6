#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

// Inputs: the condition, and then what both blocks take.
const Kind kIf("if", [](const Parameter& p) -> Work {
  return [when_true = Block(p["when_true"]), when_false = Block(p["when_false"])](Run& run) {
    if (run.input(0).size() != 1) fail({"the condition must be one value"});
    run.enter(read_integers(run.input(0))[0] ? when_true : when_false, 1);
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
