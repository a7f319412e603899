// Chooses what the W and Z bosons of a hard event decay to, before the shower.
//
// For massless fermions the decay angles do not depend on flavour, so the products can be renamed
// after any spin-correlated decay. Every combination of channels is enumerated with its probability p
// and its importance I. One is drawn in proportion to p I and weighted by sum(p I) / I, so that every
// combination with I > 0 keeps its true rate.
#pragma once

#include <Pythia8/Pythia.h>

#include "boosted.h"
#include "promise.h"

struct Tallies {
  long events = 0;       // hard events read
  double generated = 0;  // their summed weight
  double forced = 0;     // the part of it whose decays are allowed
  double showered = 0;   // estimates `generated` from the events that were showered
  double matched = 0;    // the part of that which jet matching kept
  double written = 0;    // summed weight in the Delphes file
};

class Decays : public Pythia8::UserHooks {
 public:
  Tallies tallies;
  // The current event: its weight before and after its decays were chosen, and their products.
  double hardWeight = 0, weight = 0;
  Products products;

  Decays(Pythia8::Pythia &pythia, const Selection &selection)
      : pythia(pythia),
        selection(selection),
        force(pythia.word("Briki:force")),
        placeholders(pythia.flag("Briki:placeholders")),
        boosted(pythia.parm("Briki:boosted")),
        unit(pythia.flag("Briki:unweighted") ? 0 : 1) {}

  bool canVetoProcessLevel() override { return true; }

  bool doVetoProcessLevel(Pythia8::Event &process) override {
    if (unit == 0) unit = std::abs(infoPtr->weight());
    hardWeight = infoPtr->weight() / unit;
    tallies.events++;
    tallies.generated += hardWeight;

    allowed = total = 0;
    enumerate(0, 1, collect(process));
    tallies.forced += hardWeight * allowed;
    if (total == 0) return true;

    tallies.showered += hardWeight;
    weight = hardWeight * total / chosenImportance;
    for (size_t i = 0; i < bosons.size(); ++i) rename(process, bosons[i], bosons[i].channels[chosen[i]]);
    quarks.clear();
    for (const Pythia8::Particle &particle : process)
      if (particle.isFinal() && isParton(particle) && process[particle.mother1()].statusAbs() == 22)
        quarks.push_back(particle);
    return boosted > 0 && isDropped(boostedPromise(process, boosted));
  }

  // The emissions that can make jets come first, and take little of the shower's time. So look again there.
  bool canVetoPT() override { return selection.on; }
  double scaleVetoPT() override { return 0.5 * selection.jetPt; }

  bool doVetoPT(int position, const Pythia8::Event &event) override {
    if (position == 5) return false;  // the later shower of a resonance's products
    JetOdds odds(selection);
    for (const Pythia8::Particle &quark : quarks) odds.add(quark.p(), quark.idAbs(), 0.45, 0.85);
    for (const Pythia8::Particle &particle : event)
      if (particle.isFinal() && isParton(particle)) odds.add(particle.p(), particle.idAbs(), 0.35, 0.75);
    for (int i = 0; i < products.extraLeptons(); ++i) odds.add(0.6, 0);
    for (int i = 0; i < 4; ++i) odds.add(0.1, 0);  // from the rest of the shower
    const double promise = products.promise([&](int lost) { return odds.promise(lost, 0.15); });
    return isDropped(roulette.rank(weight * promise));
  }

 private:
  struct Channel {
    int fermion, antifermion;
    double probability;
    Products products;
  };
  struct Boson {
    int index, fermion, antifermion;  // positions in the process record
    std::vector<Channel> channels;
  };

  Pythia8::Pythia &pythia;
  const Selection &selection;
  const std::string force;
  const bool placeholders;  // whether the file's own W decays only stand for a decay of any flavour
  const double boosted;     // the top jet's pT in GeV to favour, or zero
  double unit, allowed = 0, total = 0, chosenImportance = 1;
  std::vector<Boson> bosons;
  std::vector<size_t> current, chosen;
  std::vector<Pythia8::Particle> quarks;  // from the decays, which join the event only after the main shower
  Roulette roulette;

  static bool isParton(const Pythia8::Particle &particle) { return particle.idAbs() <= 5 || particle.id() == 21; }

  // Drops an event of a rank under 1 at random, or else raises its weight to stand for those that were dropped.
  bool isDropped(double rank) {
    const double factor = Roulette::play(rank, *rndmPtr);
    tallies.showered += hardWeight * (factor - 1);
    hardWeight *= factor, weight *= factor;
    return factor == 0;
  }

  // Lists the bosons that are free to decay anew, and returns what the rest of the event holds.
  Products collect(const Pythia8::Event &process) {
    const int lastInFile = pythia.getLHAupPtr()->sizePart() + 1;
    const bool choosing = placeholders || selection.on || force != "none";
    std::vector<bool> free(process.size());
    Products fixed;
    bosons.clear();
    for (int i = 0; i < process.size(); ++i) {
      const Pythia8::Particle &particle = process[i];
      const int first = particle.daughter1(), second = particle.daughter2();
      const bool isW = particle.idAbs() == 24;
      if (choosing && (isW || particle.id() == 23) && second == first + 1 && process[first].idAbs() <= 16 &&
          process[first].isFinal() && process[second].isFinal() && (first > lastInFile || (isW && placeholders))) {
        const bool ordered = process[first].id() > 0;
        bosons.push_back({i, ordered ? first : second, ordered ? second : first, {}});
        listChannels(process, bosons.back());
        free[first] = free[second] = true;
      } else if (particle.isFinal() && !free[i]) {
        fixed = fixed + Products(selection, particle.id(), particle.p(), process[particle.mother1()].idAbs() == 24);
      }
    }
    current.assign(bosons.size(), 0);
    return fixed;
  }

  void listChannels(const Pythia8::Event &process, Boson &boson) const {
    const Pythia8::Particle &parent = process[boson.index];
    const int sign = parent.id() > 0 ? 1 : -1;
    const auto entry = particleDataPtr->particleDataEntryPtr(parent.id());
    double sum = 0;
    for (int i = 0; i < entry->sizeChannels(); ++i) {
      const Pythia8::DecayChannel &channel = entry->channel(i);
      const bool open = channel.onMode() == 1 || channel.onMode() == (sign > 0 ? 2 : 3);
      const int a = sign * channel.product(0), b = sign * channel.product(1);
      if (!open || channel.bRatio() <= 0 || particleDataPtr->m0(a) + particleDataPtr->m0(b) >= parent.m()) continue;
      const int fermion = std::max(a, b), antifermion = std::min(a, b);
      const bool fromW = parent.idAbs() == 24;
      boson.channels.push_back({fermion, antifermion, channel.bRatio(),
                                Products(selection, fermion, process[boson.fermion].p(), fromW) +
                                    Products(selection, antifermion, process[boson.antifermion].p(), fromW)});
      sum += channel.bRatio();
    }
    for (Channel &channel : boson.channels) channel.probability /= sum;
  }

  bool isAllowed(const Products &made) const {
    if (force == "same-sign") return made.leptons[0] >= 2 || made.leptons[1] >= 2;
    if (force == "semileptonic") return made.lightFromW == 1 && made.tausFromW == 0;
    return true;
  }

  void enumerate(size_t depth, double probability, const Products &made) {
    if (depth < bosons.size()) {
      for (current[depth] = 0; current[depth] < bosons[depth].channels.size(); ++current[depth]) {
        const Channel &channel = bosons[depth].channels[current[depth]];
        enumerate(depth + 1, probability * channel.probability, made + channel.products);
      }
    } else if (isAllowed(made)) {
      const double importance = selection.on ? made.promiseByFlavour(selection) : 1;
      const double share = probability * importance;
      allowed += probability;
      total += share;
      if (share > 0 && rndmPtr->flat() * total <= share) {
        chosen = current;
        products = made;
        chosenImportance = importance;
      }
    }
  }

  // Gives the products their new flavours and masses, along the same axis in the boson's rest frame.
  void rename(Pythia8::Event &process, const Boson &boson, const Channel &channel) const {
    Pythia8::Particle &a = process[boson.fermion], &b = process[boson.antifermion];
    const Pythia8::Vec4 sum = a.p() + b.p();
    const double mass = sum.mCalc(), ma = particleDataPtr->m0(channel.fermion),
                 mb = particleDataPtr->m0(channel.antifermion);
    const double energy = (mass * mass + ma * ma - mb * mb) / (2 * mass);
    Pythia8::Vec4 momentum = a.p();
    momentum.bstback(sum);
    momentum.rescale3(Pythia8::sqrtpos(energy * energy - ma * ma) / momentum.pAbs());
    momentum.e(energy);
    momentum.bst(sum);
    const int colour = channel.fermion <= 6 ? process.nextColTag() : 0;
    a.id(channel.fermion), a.m(ma), a.p(momentum), a.cols(colour, 0);
    b.id(channel.antifermion), b.m(mb), b.p(sum - momentum), b.cols(0, colour);
    for (Pythia8::Particle *product : {&a, &b}) {
      product->pol(9);  // unknown, so that Pythia takes a tau's polarisation from its parent
      product->scale(mass);
      product->tau(product->tau0() * rndmPtr->exp());
    }
  }
};
