// Preconditions each matrix of in.ark in turn, and writes the scaled results to out.ark.
//   natural-gradient-probe RANK PERIOD SAMPLES ALPHA MINIBATCHES
// The estimate is frozen for keys that start with "frozen".
#include "nnet3/natural-gradient-online.h"
#include "util/common-utils.h"

using namespace kaldi;

int main(int argc, char *argv[]) {
  nnet3::OnlineNaturalGradient preconditioner;
  preconditioner.SetRank(atoi(argv[1]));
  preconditioner.SetUpdatePeriod(atoi(argv[2]));
  preconditioner.SetNumSamplesHistory(atof(argv[3]));
  preconditioner.SetAlpha(atof(argv[4]));
  if (atof(argv[5])) preconditioner.SetNumMinibatchesHistory(atof(argv[5]));
  BaseFloatMatrixWriter out("ark:out.ark");
  for (SequentialBaseFloatMatrixReader in("ark:in.ark"); !in.Done(); in.Next()) {
    CuMatrix<BaseFloat> x(in.Value());
    BaseFloat scale;
    preconditioner.Freeze(in.Key().rfind("frozen", 0) == 0);
    preconditioner.PreconditionDirections(&x, &scale);
    x.Scale(scale);
    out.Write(in.Key(), Matrix<BaseFloat>(x.RowRange(0, 1)));  // one row keeps recordings small
  }
}
