// Asks Kaldi about computation requests.
//   compile-probe print NNET REQUEST...   prints the unoptimised computation, one segment for each
//                                         request; the time that compiling took goes to stderr
//   compile-probe run NNET REQUEST COMPUTATION...
//                                         checks each computation and runs it beside Kaldi's own on
//                                         random input; prints the largest relative difference of
//                                         outputs and derivatives, one line for each
//   compile-probe loop NNET COMPUTATION RSPECIFIER WSPECIFIER
//                                         checks a looped computation and feeds it the table, whose
//                                         keys are input names; at the key "output" it runs a chunk
//   compile-probe copy REQUEST TEXT BINARY   prints the request and writes it in both forms
#include "base/timer.h"
#include "nnet3/nnet-analyze.h"
#include "nnet3/nnet-compile.h"
#include "nnet3/nnet-compute.h"
#include "nnet3/nnet-utils.h"
#include "util/common-utils.h"

using namespace kaldi;
using namespace kaldi::nnet3;
using Results = std::vector<CuMatrix<BaseFloat>>;
using Names = std::vector<std::string>;

template <class T> static T Read(const std::string &name) {
  T object;
  ReadKaldiObject(name, &object);
  return object;
}

static Results Run(Nnet nnet, const ComputationRequest &request, NnetComputation *computation) {
  srand(1);
  SetDropoutTestMode(true, &nnet);
  Nnet gradient(nnet);
  ScaleNnet(0.0, &gradient);
  SetNnetAsGradient(&gradient);
  computation->ComputeCudaIndexes();
  NnetComputer computer(NnetComputeOptions(), *computation, &nnet, &gradient);
  auto feed = [&](const IoSpecification &io, int32 dim) {
    CuMatrix<BaseFloat> values(io.indexes.size(), dim);
    values.SetRandn();
    computer.AcceptInput(io.name, &values);
  };
  for (auto &io : request.inputs) feed(io, nnet.InputDim(io.name));
  computer.Run();
  Results results;
  for (auto &io : request.outputs) results.emplace_back(computer.GetOutput(io.name));
  if (!request.NeedDerivatives()) return results;
  srand(2);
  for (auto &io : request.outputs)
    if (io.has_deriv) feed(io, nnet.OutputDim(io.name));
  computer.Run();
  for (auto &io : request.inputs)
    if (io.has_deriv) results.emplace_back(computer.GetOutput(io.name));
  if (NumParameters(gradient) == 0) return results;
  Matrix<BaseFloat> flat(1, NumParameters(gradient));
  SubVector<BaseFloat> row(flat, 0);
  VectorizeNnet(gradient, &row);
  results.emplace_back(flat);
  return results;
}

static void Print(const Nnet &nnet, const Names &names) {
  std::vector<ComputationRequest> requests;
  std::vector<const ComputationRequest *> segments;
  for (auto &name : names) requests.push_back(Read<ComputationRequest>(name));
  for (auto &request : requests) segments.push_back(&request);
  NnetComputation computation;
  Timer timer;
  Compiler(segments, nnet).CreateComputation(CompilerOptions(), &computation);
  std::cerr << "compiled in " << timer.Elapsed() << " s\n";
  computation.Print(std::cout, nnet);
}

static void Compare(const Nnet &nnet, const ComputationRequest &request, const Names &names) {
  NnetComputation own;
  Compiler(request, nnet).CreateComputation(CompilerOptions(), &own);
  Results expected = Run(nnet, request, &own);
  for (auto &name : names) {
    NnetComputation given;
    ReadKaldiObject(name, &given);
    CheckComputation(nnet, given);
    Results got = Run(nnet, request, &given);
    double worst = 0.0;
    for (size_t i = 0; i < expected.size(); i++) {
      got[i].AddMat(-1.0, expected[i]);
      double error = got[i].FrobeniusNorm() / (expected[i].FrobeniusNorm() + 1e-20);
      if (!(error <= worst) && worst == worst) worst = error;
    }
    std::cout << worst << "\n";
  }
}

static void Loop(const Nnet &nnet, const std::string &name, const Names &tables) {
  NnetComputation computation;
  ReadKaldiObject(name, &computation);
  CheckComputation(nnet, computation);
  NnetComputer computer(NnetComputeOptions(), computation, nnet, nullptr);
  BaseFloatMatrixWriter writer(tables.at(1));
  int chunk = 0;
  for (SequentialBaseFloatMatrixReader reader(tables.at(0)); !reader.Done(); reader.Next()) {
    CuMatrix<BaseFloat> values(reader.Value());
    if (reader.Key() != "output") {
      computer.AcceptInput(reader.Key(), &values);
      continue;
    }
    computer.Run();
    writer.Write(std::to_string(chunk++), Matrix<BaseFloat>(computer.GetOutput("output")));
  }
}

int main(int argc, char **argv) {
  std::string mode = argc > 3 ? argv[1] : "";
  if (mode == "print") {
    Print(Read<Nnet>(argv[2]), Names(argv + 3, argv + argc));
  } else if (mode == "run") {
    Compare(Read<Nnet>(argv[2]), Read<ComputationRequest>(argv[3]), Names(argv + 4, argv + argc));
  } else if (mode == "loop") {
    Loop(Read<Nnet>(argv[2]), argv[3], Names(argv + 4, argv + argc));
  } else if (mode == "copy" && argc == 5) {
    auto request = Read<ComputationRequest>(argv[2]);
    request.Print(std::cout);
    WriteKaldiObject(request, argv[3], false);
    WriteKaldiObject(request, argv[4], true);
  } else {
    std::cerr << "usage: compile-probe print|run|loop|copy ...\n";
    return 2;
  }
}
