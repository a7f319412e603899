// The resolved region in compiled RDataFrame. Usage: frame resolved FILE...   Prints the events read and selected.
#include <TError.h>

#include <ROOT/RDataFrame.hxx>
#include <ROOT/RVec.hxx>
#include <cstdio>

using namespace ROOT::VecOps;
using Floats = const RVec<float>&;

int main(int count, char** words) {
  gErrorIgnoreLevel = kError;
  ROOT::RDataFrame all("Delphes", std::vector<std::string>(words + 2, words + count));
  auto accepted = [](Floats pt, Floats eta) { return pt > 25 && abs(eta) < 2.5f; };
  auto joined = [](Floats e, Floats mu, const RVec<int>& good_e, const RVec<int>& good_mu) {
    return Concatenate(e[good_e], mu[good_mu]);
  };
  auto leptonic_w = [](Floats pt, Floats phi, Floats met, Floats met_phi) {
    return met[0] > 20 && met[0] + std::sqrt(2 * pt[0] * met[0] * (1 - std::cos(phi[0] - met_phi[0]))) > 60;
  };
  auto four_with_a_tag = [](const RVec<int>& good, const RVec<unsigned>& tags) {
    return Sum(good) >= 4 && Any(Take(tags[good], 4) & 1u);
  };
  auto selected = all.Define("good_e", accepted, {"Electron.PT", "Electron.Eta"})
                      .Define("good_mu", accepted, {"Muon.PT", "Muon.Eta"})
                      .Define("pt", joined, {"Electron.PT", "Muon.PT", "good_e", "good_mu"})
                      .Filter([](Floats pt) { return pt.size() == 1 && pt[0] > 30; }, {"pt"})
                      .Define("phi", joined, {"Electron.Phi", "Muon.Phi", "good_e", "good_mu"})
                      .Filter(leptonic_w, {"pt", "phi", "MissingET.MET", "MissingET.Phi"})
                      .Define("good_jets", accepted, {"Jet.PT", "Jet.Eta"})
                      .Filter(four_with_a_tag, {"good_jets", "Jet.BTag"})
                      .Count();
  auto read = all.Count();
  std::printf("%llu %llu\n", *read, *selected);
}
