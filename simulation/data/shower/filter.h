// Takes showered events through their last decays and the detector, and keeps those with two same-sign
// leptons, the more readily the more jets they have.
#pragma once

#include <Pythia8/FJcore.h>
#include <Pythia8/Pythia.h>

#include "detector.h"
#include "promise.h"

class Filter {
 public:
  // Taus and heavy hadrons are held back, so that their decays can be tried many times.
  Filter(Pythia8::Pythia &pythia, const Selection &selection, Detector &detector)
      : pythia(pythia), selection(selection), detector(detector) {
    if (selection.on) allowWeakDecays(false);
  }

  // Leaves the event in the detector, and returns the factor on its weight; zero if it is dropped.
  double apply(double weight, const Products &products) {
    if (!selection.on) {
      detector.simulate(pythia.event, newSeed());
      return 1;
    }
    const JetOdds odds = jetOdds(products);
    const double promise = products.promise([&](int lost) { return odds.promise(lost, 0.02); });
    const double rank = roulette.rank(weight * promise);
    // The shower is paid for, so drop fewer events here than before it.
    double factor = Roulette::play(1.5 * rank, pythia.rndm);
    if (factor == 0) return 0;
    allowWeakDecays(true);
    factor *= decayRepeatedly();
    const bool finished = factor > 0 && pythia.forceHadronLevel(false);
    allowWeakDecays(false);
    return finished ? factor * detectRepeatedly(std::clamp(int(1 + 3 * rank), 1, 12)) : 0;
  }

 private:
  // The only true cut: an event is lost unless it has two same-sign leptons within these margins.
  static constexpr double ETA = 2.7, PT_MARGIN = 0.6, ISOLATION_MARGIN = 3, CONE = 0.2;
  Pythia8::Pythia &pythia;
  const Selection &selection;
  Detector &detector;
  Roulette roulette;

  unsigned newSeed() { return 1 + unsigned(4e9 * pythia.rndm.flat()); }

  void allowWeakDecays(bool allow) {
    for (int id : {15, 411, 421, 431, 4122, 4132, 4232, 4332, 511, 521, 531, 541, 5122, 5132, 5232, 5332})
      pythia.particleData.mayDecay(id, allow);
  }

  JetOdds jetOdds(const Products &products) const {
    std::vector<fjcore::PseudoJet> hadrons;
    std::vector<const Pythia8::Particle *> heavyQuarks;
    for (const Pythia8::Particle &particle : pythia.event) {
      if (particle.isFinal() && !particle.isLepton() && particle.pT2() > 0.25 && std::abs(particle.eta()) < 3)
        hadrons.emplace_back(particle.px(), particle.py(), particle.pz(), particle.e());
      if ((particle.idAbs() == 4 || particle.idAbs() == 5) && particle.pT2() > 1) heavyQuarks.push_back(&particle);
    }
    JetOdds odds(selection);
    const fjcore::ClusterSequence clustered(hadrons, fjcore::JetDefinition(fjcore::antikt_algorithm, 0.4));
    for (const fjcore::PseudoJet &jet : clustered.inclusive_jets(0.4 * selection.jetPt)) {
      const Pythia8::Vec4 momentum(jet.px(), jet.py(), jet.pz(), jet.e());
      int flavour = 0;
      for (const Pythia8::Particle *quark : heavyQuarks)
        if (Pythia8::REtaPhi(quark->p(), momentum) < 0.5) flavour = std::max(flavour, quark->idAbs());
      odds.add(momentum, flavour, 0.2, 0.95);
    }
    for (int i = 0; i < products.extraLeptons(); ++i) odds.add(0.6, 0);
    odds.add(0.05, 0);  // the calorimeter may split a jet
    return odds;
  }

  bool isLepton(const Pythia8::Particle &particle) const {
    return (particle.idAbs() == 11 || particle.idAbs() == 13) && particle.isFinal() &&
           particle.pT() > PT_MARGIN * selection.leptonPt && std::abs(particle.eta()) < ETA;
  }

  // 1 for a lepton that should pass, less for one that needs the detector's help, 0 beyond the margins.
  double quality(const Pythia8::Particle &lepton) const {
    double core = 0, wide = 0;
    for (const Pythia8::Particle &other : pythia.event) {
      if (!other.isFinal() || other.pT2() < 0.5 || other.isLepton() || dot3(other.p(), lepton.p()) < 0) continue;
      const double distance = Pythia8::REtaPhi(other.p(), lepton.p());
      if (distance < CONE) core += other.pT();
      if (distance < 0.3) wide += other.pT();
    }
    const double allowed = selection.isolation * lepton.pT();
    if (core > ISOLATION_MARGIN * allowed) return 0;
    const double crowded = std::pow(wide / (1.2 * allowed), 3), soft = std::pow(selection.leptonPt / lepton.pT(), 6);
    return std::max(0.03, 1 / std::max(1., crowded) / std::max(1., soft));
  }

  // The quality of the best same-sign pair. `found` holds the leptons before position `start`.
  double pairQuality(std::vector<int> found, int start) const {
    const Pythia8::Event &event = pythia.event;
    for (int i = start; i < event.size(); ++i)
      if (isLepton(event[i])) found.push_back(i);
    double best = 0;
    for (int a : found)
      for (int b : found)
        if (a < b && event[a].id() * event[b].id() > 0) best = std::max(best, quality(event[a]) * quality(event[b]));
    return best;
  }

  // Tries the held decays many times, unless the event has its leptons already. One outcome stays.
  double decayRepeatedly() {
    Pythia8::Event &event = pythia.event;
    const int size = event.size();
    std::vector<int> leptons;
    std::map<int, Pythia8::Particle> held;
    bool taus = false;
    for (int i = 0; i < size; ++i) {
      if (isLepton(event[i])) leptons.push_back(i);
      if (event[i].isFinal() && event[i].canDecay() && event[i].mayDecay()) held[i] = event[i];
      taus |= event[i].isFinal() && event[i].idAbs() == 15;
    }
    const int tries = pairQuality(leptons, size) > 0.1 ? 1 : taus ? 20 : 60;
    Draw draw;
    Pythia8::Event kept;
    event.saveJunctionSize();
    for (int attempt = 0; attempt < tries; ++attempt) {
      bool decayed = true;
      for (const auto &[i, particle] : held)
        if (particle.pT() > PT_MARGIN * selection.leptonPt) decayed &= pythia.moreDecays(i);
      for (int i = size; i < event.size(); ++i) decayed &= pythia.moreDecays(i);
      if (draw.offer(decayed ? pairQuality(leptons, size) : 0, pythia.rndm)) kept = event;
      event.popBack(event.size() - size);
      event.restoreJunctionSize();
      for (const auto &[i, particle] : held) event[i] = particle;
    }
    if (draw.factor() > 0) event = kept;
    return draw.factor();
  }

  // 1 for a response with just the leptons and at least the jets that the selection wants.
  double responseQuality() {
    int loose[2] = {}, tight[2] = {}, jets = 0;
    const auto count = [&](const auto &leptons) {
      for (const auto *lepton : leptons) {
        loose[lepton->Charge > 0] += lepton->PT > PT_MARGIN * selection.leptonPt;
        tight[lepton->Charge > 0] += lepton->PT > selection.leptonPt && std::abs(lepton->Eta) < 2.5;
      }
    };
    count(detector.collection<Electron>("Electron"));
    count(detector.collection<Muon>("Muon"));
    for (const Jet *jet : detector.collection<Jet>("Jet"))
      jets += jet->PT > selection.jetPt && std::abs(jet->Eta) < 2.5;
    if (loose[0] < 2 && loose[1] < 2) return 0;
    return tight[0] + tight[1] == 2 && tight[0] != 1 && jets >= selection.jets ? 1 : 0.05;
  }

  // Tries the detector's response several times. One outcome stays.
  double detectRepeatedly(int tries) {
    Draw draw;
    unsigned seed = 0, keptSeed = 0;
    double quality = 0, keptQuality = 0;
    for (int attempt = 0; attempt < tries; ++attempt) {
      detector.simulate(pythia.event, seed = newSeed());
      if (draw.offer(quality = responseQuality(), pythia.rndm)) keptSeed = seed, keptQuality = quality;
    }
    // A response that misses the selection is written less often.
    const double factor = draw.factor() * Roulette::play(tries * draw.meanQuality() * 4, pythia.rndm);
    // Tries of equal quality can stand for each other, and the last is still in the detector.
    if (factor > 0 && keptQuality != quality) detector.simulate(pythia.event, keptSeed);
    return factor;
  }
};
