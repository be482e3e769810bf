// Applies each function of kaldi::cu to the matrices of an archive, and writes the results.
//   cu-probe float|double IN.ark OUT.ark
#include <map>
#include "cudamatrix/cu-array.h"
#include "cudamatrix/cu-math.h"
#include "cudamatrix/cu-matrix.h"
#include "util/common-utils.h"

using namespace kaldi;

template <class Real> void Run(const std::string &from, const std::string &to) {
  using Mat = CuMatrix<Real>;
  std::map<std::string, Matrix<double>> given;
  for (SequentialDoubleMatrixReader in("ark:" + from); !in.Done(); in.Next()) given[in.Key()] = in.Value();
  DoubleMatrixWriter writer("ark:" + to);
  auto get = [&](const std::string &key) { return Mat(given.at(key)); };
  auto put = [&](const std::string &key, const auto &m) { writer.Write(key, Matrix<double>(m)); };
  auto ints = [&](const std::string &key) {
    const Matrix<double> &m = given.at(key);
    return CuArray<int32>(std::vector<int32>(m.Data(), m.Data() + m.NumCols()));
  };
  const Mat x = get("x");
  const int rows = x.NumRows(), dim = x.NumCols();

  Mat y(rows, dim);
  y.Sigmoid(x), put("sigmoid", y);
  y.Tanh(x), put("tanh", y);
  y.SoftMaxPerRow(x), put("softmax", y);
  y.LogSoftMaxPerRow(x), put("log_softmax", y);
  cu::EnsureNonzero(x, Real(0.3), &y), put("nonzero", y);
  CuSubVector<Real> first(y, 0);
  cu::EnsureNonzero(x.Row(0), Real(0.6), &first), put("nonzero_vector", y.RowRange(0, 1));
  y = get("gradient"), cu::Randomize(x, ints("rows"), &y), put("randomize", y);
  Mat weight(x), gradient = get("gradient");
  cu::RegularizeL1(&weight, &gradient, Real(0.2), Real(0.5));
  put("l1_weight", weight), put("l1_gradient", gradient);
  y.Resize(rows, dim * ints("offsets").Dim()), cu::Splice(x, ints("offsets"), &y), put("splice", y);
  y.Resize(rows, ints("columns").Dim()), cu::Copy(x, ints("columns"), &y), put("copy", y);

  for (int log : {0, 1}) {
    std::string name = "normalize" + std::to_string(log);
    y.Resize(rows, dim + log), cu::NormalizePerRow(x, Real(0.7), log, &y), put(name, y);
    Mat dy(get("dy").ColRange(0, dim + log)), dx = get("gradient");
    cu::DiffNormalizePerRow(x, dy, Real(0.7), log, &dx), put(name + "_added", dx);
    if (!log) cu::DiffNormalizePerRow(x, dy, Real(0.7), log, &dy), put(name + "_in_place", dy);
  }

  const Mat peepholes = get("peepholes"), config = get("config");
  const int cells = peepholes.NumCols();
  for (int masks : {0, 3}) {
    std::string name = "lstm" + std::to_string(masks);
    Mat in(get("lstm_x").ColRange(0, 5 * cells + masks)), dx(in), dp(3, cells), repaired(5, cells);
    y.Resize(in.NumRows(), 2 * cells), cu::ComputeLstmNonlinearity(in, peepholes, &y), put(name, y);
    CuMatrix<double> sums(given.at("sums")), values(sums), derivs(sums);
    cu::BackpropLstmNonlinearity(in, peepholes, get("lstm_dy"), sums, config.Row(0), 3.0, &dx, &dp,
                                 &values, &derivs, &repaired);
    put(name + "_dx", dx), put(name + "_dp", dp), put(name + "_repaired", repaired);
    put(name + "_values", values), put(name + "_derivs", derivs);
  }
}

int main(int argc, char **argv) {
  (std::string(argv[1]) == "float" ? Run<float> : Run<double>)(argv[2], argv[3]);
}
