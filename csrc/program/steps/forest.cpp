#include "ops/forest.h"

#include "program/kinds.h"
#include "program/moves.h"

namespace uif::program {
namespace {

template <class T>
std::vector<T> read_table(const Parameter& table) {
  const Tensor& values = table.get<Tensor>();
  require_type(values, std::is_integral_v<T> ? Type::i64 : Type::f64);
  if (!values.is_contiguous()) fail({"a table of the trees must be contiguous"});
  return std::vector<T>(values.as<T>(), values.as<T>() + values.size());
}

std::shared_ptr<const ops::Forest> read_forest(const Parameter& p) {
  const auto integers = [&](const char* name) { return read_table<int64_t>(p[name]); };
  const auto reals = [&](const char* name) { return read_table<double>(p[name]); };
  const ops::ForestTables tables{
      integers("features"),
      integers("tests"),
      integers("nan_passes"),
      integers("when_true"),
      integers("when_false"),
      reals("splits"),
      reals("members"),
      integers("roots"),
      integers("leaf_ends"),
      integers("targets"),
      reals("weights"),
      p["target_count"].integer(),
      p["aggregate"].choice<ops::ForestTables::Aggregate>({"AVERAGE", "SUM", "MIN", "MAX"})};
  try {
    return std::make_shared<const ops::Forest>(tables);
  } catch (const std::invalid_argument& error) {
    fail({error.what()});
  }
}

// Its input is rows of features, and its parameters are those of ops::ForestTables.
const Kind kForest("forest", [](const Parameter& p) -> Work {
  return [forest = read_forest(p)](Run& run) {
    const Tensor x = contiguous(run, run.input(0));
    if (x.type != Type::f64) require_type(x, Type::f32);
    if (x.rank() != 2 || x.shape[1] < forest->feature_count())
      fail({"the trees need rows of at least ", forest->feature_count(), " features"});
    Tensor out = run.allocate(Role::dense_result, x.type, {x.shape[0], forest->target_count()});
    run.launch("trees", [&] {
      if (x.type == Type::f32) return forest->predict(x.as<float>(), x.shape[0], x.shape[1], out.as<float>());
      forest->predict(x.as<double>(), x.shape[0], x.shape[1], out.as<double>());
    });
    run.give(std::move(out));
  };
});

}  // namespace
}  // namespace uif::program
