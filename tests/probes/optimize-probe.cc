// Has Kaldi compile and optimise a request, and writes its cache of computations.
//   optimize-probe [optimisation options] NNET REQUEST CACHE
#include "nnet3/nnet-optimize.h"
#include "util/common-utils.h"

using namespace kaldi;
using namespace kaldi::nnet3;

int main(int argc, char **argv) {
  ParseOptions arguments("optimize-probe [options] NNET REQUEST CACHE");
  NnetOptimizeOptions options;
  options.Register(&arguments);
  arguments.Read(argc, argv);
  Nnet nnet;
  ComputationRequest request;
  ReadKaldiObject(arguments.GetArg(1), &nnet);
  ReadKaldiObject(arguments.GetArg(2), &request);
  CachingOptimizingCompiler compiler(nnet, options);
  compiler.Compile(request);
  compiler.WriteCache(Output(arguments.GetArg(3), true).Stream(), true);
}
