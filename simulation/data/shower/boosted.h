// Guesses from a hard event how likely it is to end with a lepton and a hard top jet.
#pragma once

#include <Pythia8/Pythia.h>

// About the square root of that chance over the best event's, which gives the smallest error for the time spent.
// It is never zero, since the shower can push any event over the thresholds.
inline double boostedPromise(const Pythia8::Event &process, double topPt) {
  const auto rising = [](double value, double low, double high) { return (value - low) / (high - low); };
  const auto central = [&](const Pythia8::Particle &particle, double eta) {
    return rising(std::abs(particle.eta()), eta + 0.3, eta);
  };
  double lepton = 0.2, jet = 0.2;
  int leptonicTop = 0;
  for (const Pythia8::Particle &particle : process)
    if ((particle.idAbs() == 11 || particle.idAbs() == 13) && particle.isFinal()) {
      lepton = std::max(lepton, std::min({1., rising(particle.pT(), 18, 32), central(particle, 2.5)}));
      leptonicTop = process[particle.mother1()].mother1();
    }
  for (int i = 0; i < process.size(); ++i) {
    const Pythia8::Particle &particle = process[i];
    const bool radiated = particle.isFinal() && process[particle.mother1()].statusAbs() == 21;
    if (radiated || (particle.idAbs() == 6 && i != leptonicTop))
      jet = std::max(jet, std::min({1., rising(particle.pT() / topPt, 0.7, 1.1), central(particle, 2)}));
  }
  return std::max(0.1, lepton * jet);
}
