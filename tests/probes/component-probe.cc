// Makes a component from a config line, trains it on some minibatches and saves all that happened.
//   component-probe 'type=... settings'
// Reads steps.ark: the input and output indexes, then an input and an output derivative per step.
#include <cstdlib>
#include <iostream>

#include "nnet3/nnet-component-itf.h"
#include "nnet3/nnet-computation.h"
#include "util/common-utils.h"

using namespace kaldi;
using namespace kaldi::nnet3;

// Once this is set, whatever Kaldi does in only some minibatches happens in all of them.
static bool always = false;
extern "C" int rand() { return always ? 1 : random(); }

static std::vector<Index> ToIndexes(const Matrix<BaseFloat> &m) {
  std::vector<Index> indexes;
  for (int i = 0; i < m.NumRows(); i++) indexes.emplace_back(m(i, 0), m(i, 1), m(i, 2));
  return indexes;
}

static Matrix<BaseFloat> ToMatrix(const std::vector<Index> &indexes) {
  Matrix<BaseFloat> m(indexes.size(), indexes.empty() ? 0 : 3);
  for (int i = 0; i < m.NumRows(); i++)
    m(i, 0) = indexes[i].n, m(i, 1) = indexes[i].t, m(i, 2) = indexes[i].x;
  return m;
}

static Component *Load(const std::string &name) {
  bool binary;
  Input input(name, &binary);
  return Component::ReadNew(input.Stream(), binary);
}

int main(int argc, char *argv[]) {
  ConfigLine line;
  std::string type;
  line.ParseLine(std::string("component ") + argv[1]);
  line.GetValue("type", &type);
  Component *component = Component::NewComponentOfType(type);
  component->InitFromConfig(&line);
  WriteKaldiObject(*component, "fresh", true);
  if (component->Properties() & kUpdatableComponent)
    dynamic_cast<UpdatableComponent *>(component)->PerturbParams(0.1);
  WriteKaldiObject(*component, "start", true);
  component = Load("start");
  Component *delta = component->Copy();
  delta->Scale(0.0);
  int properties = component->Properties();

  SequentialBaseFloatMatrixReader steps("ark:steps.ark");
  BaseFloatMatrixWriter results("ark:results.ark");
  auto next = [&] { Matrix<BaseFloat> m(steps.Value()); steps.Next(); return m; };
  std::vector<Index> inputs = ToIndexes(next()), outputs = ToIndexes(next());
  if (properties & kReordersIndexes) component->ReorderIndexes(&inputs, &outputs);
  results.Write("inputs", ToMatrix(inputs));
  results.Write("outputs", ToMatrix(outputs));
  auto *precomputed = component->PrecomputeIndexes(MiscComputationInfo(), inputs, outputs, true);
  if (precomputed) WriteKaldiObject(*precomputed, "precomputed", true);

  always = true;
  for (int step = 0; !steps.Done(); step++) {
    int in = component->InputDim(), out = component->OutputDim();
    CuMatrix<BaseFloat> x, dx, y, dy;
    for (auto *m : {&x, &dx}) m->Resize(inputs.size(), inputs.empty() ? 0 : in, kSetZero, kStrideEqualNumCols);
    for (auto *m : {&y, &dy}) m->Resize(outputs.size(), out, kSetZero, kStrideEqualNumCols);
    x.CopyFromMat(next());
    dy.CopyFromMat(next());
    void *memo = component->Propagate(precomputed, x, &y);
    if (properties & kStoresStats) component->StoreStats(x, y, memo);
    component->Backprop("", precomputed, x, y, dy, memo,
                        properties & kUpdatableComponent ? delta : component,
                        inputs.empty() ? NULL : &dx);
    results.Write("y" + std::to_string(step), Matrix<BaseFloat>(y));
    results.Write("dx" + std::to_string(step), Matrix<BaseFloat>(dx));
  }
  WriteKaldiObject(*delta, "delta", true);
  component->Add(0.5, *delta);
  WriteKaldiObject(*component, "trained", true);

  component = Load("trained");
  WriteKaldiObject(*component, "copy", true);
  WriteKaldiObject(*component, "copy.txt", false);
  WriteKaldiObject(*Load("copy.txt"), "from-text", true);
  std::cout << properties << "\n" << component->Info();
}
