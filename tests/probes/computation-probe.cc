// Has Kaldi make, copy and run computations.
//   computation-probe compile NNET REQUEST OUT       optimised, with the most compression
//   computation-probe loop NNET CHUNK OUT            looped, for two sequences
//   computation-probe copy NNET IN TEXT BINARY       also prints it
//   computation-probe run NNET IN SCRIPT RESULTS NNET_OUT GRADIENT_OUT
// SCRIPT is a table of matrices whose keys are steps: "<NAME" supplies the matrix, "run" runs, and
// ">NAME" writes that output to RESULTS.
#include "nnet3/nnet-compile-looped.h"
#include "nnet3/nnet-compute.h"
#include "nnet3/nnet-optimize.h"
#include "nnet3/nnet-utils.h"
#include "util/common-utils.h"

using namespace kaldi;
using namespace kaldi::nnet3;

static void Run(Nnet nnet, const NnetComputation &computation, char **files) {
  Nnet gradient(nnet);
  ScaleNnet(0.0, &gradient);
  SetNnetAsGradient(&gradient);
  NnetComputer computer(NnetComputeOptions(), computation, &nnet, &gradient);
  BaseFloatMatrixWriter results(files[1]);
  for (SequentialBaseFloatMatrixReader script(files[0]); !script.Done(); script.Next()) {
    std::string step = script.Key(), name = step.substr(1);
    CuMatrix<BaseFloat> values(script.Value());
    if (step[0] == '<') computer.AcceptInput(name, &values);
    else if (step[0] == '>') results.Write(name, Matrix<BaseFloat>(computer.GetOutput(name)));
    else computer.Run();
  }
  WriteKaldiObject(nnet, files[2], true);
  WriteKaldiObject(gradient, files[3], true);
}

int main(int argc, char **argv) {
  std::string mode = argv[1];
  Nnet nnet;
  ReadKaldiObject(argv[2], &nnet);
  NnetComputation computation;
  NnetOptimizeOptions options;
  if (mode == "compile") {
    ComputationRequest request;
    ReadKaldiObject(argv[3], &request);
    options.memory_compression_level = 2;
    WriteKaldiObject(*CachingOptimizingCompiler(nnet, options).Compile(request), argv[4], true);
  } else if (mode == "loop") {
    int32 chunk = atoi(argv[3]), left, right;
    ComputeSimpleNnetContext(nnet, &left, &right);
    ComputationRequest first, second, third;
    CreateLoopedComputationRequest(nnet, chunk, 1, chunk, left, right, 2, &first, &second, &third);
    CompileLooped(nnet, options, first, second, third, &computation);
    WriteKaldiObject(computation, argv[4], true);
  } else {
    ReadKaldiObject(argv[3], &computation);
    if (mode == "run") return Run(nnet, computation, argv + 4), 0;
    WriteKaldiObject(computation, argv[4], false);
    WriteKaldiObject(computation, argv[5], true);
    computation.Print(std::cout, nnet);
  }
}
