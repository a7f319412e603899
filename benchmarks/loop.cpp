// The yardstick: the three regions as a tuned ROOT loop. It builds no Delphes objects, reads a leaf of an event only
// when a cut asks for it, and fills one histogram. Usage: loop REGION FILE...   Prints the events read and selected.
#include <TError.h>
#include <TFile.h>
#include <TH1D.h>
#include <TTree.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fastjet/ClusterSequence.hh>
#include <fastjet/contrib/Nsubjettiness.hh>
#include <fastjet/tools/Filter.hh>
#include <memory>
#include <string>
#include <vector>

using fastjet::PseudoJet;

static TTree* tree;
static long long entry;

// A leaf, bound when it is first used in a file and read when it is first used in an event.
template <class T>
class Column {
 public:
  static inline std::vector<Column*> all;
  Column(std::string name, int room) : name_(std::move(name)), values_(room) { all.push_back(this); }
  void forget() { branch_ = nullptr, read_ = -1; }
  const T& operator[](int i) {
    if (read_ != entry) load();
    return values_[i];
  }

 private:
  void load() {
    if (!branch_) tree->SetBranchAddress(name_.c_str(), values_.data(), &branch_);
    if (values_.size() == 1) branch_->TBranch::GetEntry(entry);  // the count alone, without the members
    else branch_->GetEntry(entry);
    read_ = entry;
  }
  std::string name_;
  std::vector<T> values_;
  TBranch* branch_ = nullptr;
  long long read_ = -1;
};

constexpr int ROOM = 100000;

struct Objects {
  Objects(const std::string& name, const char* across = ".PT")
      : count(name, 1), pt(name + across, ROOM), eta(name + ".Eta", ROOM), phi(name + ".Phi", ROOM),
        mass(name + ".Mass", ROOM), charge(name + ".Charge", ROOM) {}
  int size() { return count[0]; }
  bool accepted(int i, float least) { return pt[i] > least && std::fabs(eta[i]) < 2.5f; }
  Column<int> count;
  Column<float> pt, eta, phi, mass;
  Column<int> charge;
};

static Objects electrons("Electron"), muons("Muon"), jets("Jet"), photons("Photon"), missing("MissingET", ".MET");
static Objects header("Event", ".Weight"), tracks("EFlowTrack"), gammas("EFlowPhoton", ".ET");
static Objects neutrals("EFlowNeutralHadron", ".ET");
static Column<unsigned> tags("Jet.BTag", ROOM);
static Column<int> kinds("EFlowTrack.PID", ROOM);

struct Lepton {
  double pt, eta, phi;
  int charge;
};

static double turn(double angle) { return angle - 2 * M_PI * ((angle > M_PI) - (angle < -M_PI)); }
static double square(double x) { return x * x; }
static double apart2(double eta1, double phi1, double eta2, double phi2) {
  return square(eta1 - eta2) + square(turn(phi1 - phi2));
}
static PseudoJet momentum(double pt, double eta, double phi, double mass) {
  double pz = pt * std::sinh(eta);
  return {pt * std::cos(phi), pt * std::sin(phi), pz, std::sqrt(pt * pt + pz * pz + mass * mass)};
}

static bool leptonic_w(Lepton& lepton) {
  Objects* home = nullptr;
  int place = 0;
  for (Objects* kind : {&electrons, &muons})
    for (int i = 0; i < kind->size(); i++)
      if (kind->accepted(i, 25)) {
        if (home) return false;
        home = kind, place = i;
      }
  if (!home || home->pt[place] <= 30 || !missing.size() || missing.pt[0] <= 20) return false;
  lepton = {home->pt[place], home->eta[place], home->phi[place], 0};
  double met = missing.pt[0];
  return met + std::sqrt(2 * lepton.pt * met * (1 - std::cos(lepton.phi - missing.phi[0]))) > 60;
}

// Each region gives the value to histogram, which is negative if the event fails.
static double resolved() {
  Lepton lepton;
  if (!leptonic_w(lepton) || jets.size() < 4) return -1;
  int four[4], found = 0;
  for (int i = 0; i < jets.size() && found < 4; i++)
    if (jets.accepted(i, 25)) four[found++] = i;
  if (found < 4 || std::none_of(four, four + 4, [](int i) { return tags[i] & 1; })) return -1;
  PseudoJet sum(0, 0, 0, 0);
  for (int i : four) sum += momentum(jets.pt[i], jets.eta[i], jets.phi[i], jets.mass[i]);
  return std::fabs(sum.m());
}

static double boosted() {
  namespace shapes = fastjet::contrib;
  static const fastjet::JetDefinition wide(fastjet::antikt_algorithm, 1.0), narrow(fastjet::kt_algorithm, 0.2);
  static const fastjet::Filter trim(narrow, fastjet::SelectorPtFractionMin(0.05));
  static const shapes::NsubjettinessRatio tau32(3, 2, shapes::OnePass_KT_Axes(), shapes::NormalizedMeasure(1, 1));
  static std::vector<PseudoJet> flow;
  Lepton lepton;
  if (!leptonic_w(lepton)) return -1;
  flow.clear();
  for (Objects* kind : {&tracks, &gammas, &neutrals})
    for (int i = 0; i < kind->size(); i++)
      flow.push_back(momentum(kind->pt[i], kind->eta[i], kind->phi[i], kind == &tracks ? tracks.mass[i] : 0));
  fastjet::ClusterSequence sequence(flow, wide);
  std::vector<PseudoJet> tops;
  for (const PseudoJet& jet : sequence.inclusive_jets(300)) {
    PseudoJet top = trim(jet);
    bool placed = top.pt() > 300 && std::fabs(top.eta()) < 2 && std::fabs(turn(top.phi_std() - lepton.phi)) > 2.3;
    if (placed && top.m() > 100 && tau32(jet) < 0.75) tops.push_back(top);
  }
  if (tops.size() != 1) return -1;
  int selected = 0;
  for (int i = 0; i < jets.size(); i++)
    selected += jets.accepted(i, 25) && apart2(jets.eta[i], jets.phi[i], lepton.eta, lepton.phi) < 2.25 &&
                apart2(jets.eta[i], jets.phi[i], tops[0].eta(), tops[0].phi_std()) >= 2.25;
  return selected == 1 ? tops[0].pt() : -1;
}

template <class Visit>
static void hadrons_and_photons(Visit visit) {
  for (Objects* kind : {&tracks, &gammas, &neutrals})
    for (int i = 0, n = kind->size(); i < n; i++)
      if (kind != &tracks || (std::abs(kinds[i]) != 11 && std::abs(kinds[i]) != 13))
        visit(kind, kind->pt[i], kind->eta[i], kind->phi[i]);
}

static double same_sign() {
  static std::vector<Lepton> leptons;
  static float image[3][50][50];
  if (electrons.size() + muons.size() < 2) return -1;
  leptons.clear();
  int of_charge[2] = {};
  for (Objects* kind : {&electrons, &muons})
    for (int i = 0; i < kind->size(); i++)
      if (kind->accepted(i, 20)) {
        leptons.push_back({kind->pt[i], kind->eta[i], kind->phi[i], kind->charge[i]});
        of_charge[kind->charge[i] > 0]++;
      }
  if (std::max(of_charge[0], of_charge[1]) < 2 || jets.size() < 6) return -1;
  int of_tag[2] = {};
  double st = 0;
  for (int i = 0; i < jets.size(); i++)
    if (jets.accepted(i, 25)) of_tag[tags[i] & 1]++, st += jets.pt[i];
  if (std::min(of_tag[0], of_tag[1]) < 3 || !missing.size() || missing.pt[0] <= 20) return -1;

  auto crowded = [](const Lepton& lepton) {
    double around = 0;
    hadrons_and_photons([&](Objects*, double pt, double eta, double phi) {
      if (pt > 0.5 && apart2(eta, phi, lepton.eta, lepton.phi) < 0.09) around += pt;
    });
    return lepton.pt <= 0.7 * (lepton.pt + around);
  };
  leptons.erase(std::remove_if(leptons.begin(), leptons.end(), crowded), leptons.end());
  if (leptons.size() != 2 || leptons[0].charge != leptons[1].charge) return -1;
  if (st + leptons[0].pt + leptons[1].pt <= 400) return -1;

  double middle_eta = (leptons[0].eta + leptons[1].eta) / 2, shown = 0;
  double middle_phi = turn(leptons[0].phi + turn(leptons[1].phi - leptons[0].phi) / 2);
  std::fill_n(&image[0][0][0], 3 * 50 * 50, 0.f);
  auto paint = [&](int channel, double pt, double eta, double phi) {
    double row = 10 * (eta - middle_eta) + 25, column = 25 * (turn(phi - middle_phi) / M_PI + 1);
    if (row >= 0 && row < 50) shown += image[channel][int(row)][std::min(49, int(column))] += pt;
  };
  hadrons_and_photons([&](Objects* kind, double pt, double eta, double phi) {
    for (int i = 0; kind == &gammas && i < photons.size(); i++)
      if (apart2(eta, phi, photons.eta[i], photons.phi[i]) < 1e-6) return;
    paint(kind != &tracks, pt, eta, phi);
  });
  for (const Lepton& lepton : leptons) paint(2, lepton.pt, lepton.eta, lepton.phi);
  return shown;
}

int main(int count, char** words) {
  gErrorIgnoreLevel = kError;
  std::string name = words[1];
  auto region = name == "resolved" ? resolved : name == "boosted" ? boosted : same_sign;
  TH1D values("values", "", 50, 0, 2500);
  long long read = 0;
  double total = 0;
  for (int word = 2; word < count; word++) {
    std::unique_ptr<TFile> file(TFile::Open(words[word]));
    tree = file->Get<TTree>("Delphes");
    tree->SetMakeClass(1);
    tree->SetCacheSize(0);
    for (auto* column : Column<int>::all) column->forget();
    for (auto* column : Column<unsigned>::all) column->forget();
    for (auto* column : Column<float>::all) column->forget();
    for (long long end = (entry = 0, tree->GetEntries()); entry < end; entry++, read++) {
      double weight = header.size() ? header.pt[0] : 1, value = region();
      total += weight;
      if (value >= 0) values.Fill(value, weight);
    }
  }
  std::printf("%g %lld %.0f\n", total, read, values.GetEntries());
}
