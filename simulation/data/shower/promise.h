// Guesses at how much an event will weigh in a selection of two same-sign leptons and many jets.
//
// A "promise" is the root mean square of the factor that the later steps will put on the event's weight.
// Sampling events in proportion to weight times promise gives the smallest error for the time spent.
// No guess is ever zero, and each is undone by a weight: a poor one costs time, but biases nothing.
#pragma once

#include <Pythia8/Pythia.h>

// The selection that a filtered sample is made for. Momenta are in GeV.
struct Selection {
  bool on;
  double leptonPt, isolation, jetPt;
  int jets, bJets;

  explicit Selection(Pythia8::Pythia &pythia)
      : on(pythia.flag("Briki:filter")),
        leptonPt(pythia.parm("Briki:lepton_pt")),
        isolation(pythia.parm("Briki:isolation")),
        jetPt(pythia.parm("Briki:jet_pt")),
        jets(pythia.mode("Briki:jets")),
        bJets(pythia.mode("Briki:b_jets")) {}
};

// What the decays of a hard event made. Arrays are by charge: negative, positive.
struct Products {
  int leptons[2] = {}, lightFromW = 0, tausFromW = 0, quarks = 0, bottoms = 0, charms = 0;
  // Squared promises of finding exactly no lepton, one, and two of a charge.
  double none = 1, one[2] = {}, two = 0;

  Products() = default;

  Products(const Selection &selection, int id, const Pythia8::Vec4 &momentum, bool fromW) {
    const int kind = std::abs(id), charge = id < 0;
    quarks = kind <= 5 || kind == 21, bottoms = kind == 5, charms = kind == 4;
    if (kind != 11 && kind != 13 && kind != 15) return;
    leptons[charge] = 1;
    (kind == 15 ? tausFromW : lightFromW) = fromW;
    // The shower has yet to move the lepton, so one outside the acceptance may still enter it.
    const double hardness = momentum.pT() / selection.leptonPt;
    const double found = std::abs(momentum.eta()) > 2.6 ? 0.05 : std::clamp(0.6 * (hardness - 0.4), 0.05, 0.75);
    const double leptonic = kind == 15 ? 0.35 * std::max(0.2, 1 - 1.5 / hardness) : 1;
    one[charge] = found * leptonic * leptonic;
    none = 1 - found * leptonic;
  }

  Products operator+(const Products &other) const {
    Products sum = *this;
    sum.none = none * other.none;
    sum.two = two * other.none + none * other.two;
    for (int charge : {0, 1}) {
      sum.leptons[charge] += other.leptons[charge];
      sum.one[charge] = one[charge] * other.none + none * other.one[charge];
      sum.two += one[charge] * other.one[charge];
    }
    sum.lightFromW += other.lightFromW, sum.tausFromW += other.tausFromW;
    sum.quarks += other.quarks, sum.bottoms += other.bottoms, sum.charms += other.charms;
    return sum;
  }

  int extraLeptons() const { return std::max(0, leptons[0] + leptons[1] - 2); }

  // `jetPromise(n)` is the promise of the jet cuts when n b jets are lost to leptons from their hadrons.
  template <class Function>
  double promise(Function jetPromise) const {
    const double fromHadron = 2e-4 + 3e-5 * bottoms * bottoms * bottoms;
    // Such a lepton need not cost a jet. Counting on it would make these the heaviest events by far.
    const double prompt = std::pow(jetPromise(0), 2), other = 0.75 * std::pow(jetPromise(1), 2) + 0.25 * prompt;
    return std::sqrt(two * prompt + fromHadron * (one[0] + one[1] + fromHadron * none) * other);
  }

  // From flavours alone, which is quick enough to try on every combination of decays.
  double promiseByFlavour(const Selection &selection) const {
    return promise([&](int lost) {
      const double tags = selection.bJets + lost - bottoms - 0.3 * charms;
      const double jets = selection.jets + lost - quarks - 0.6 * extraLeptons();
      return std::exp(-0.9 * std::max(0., tags) - 0.5 * std::max(0., jets));
    });
  }
};

// The joint distribution of the numbers of selected and of b-tagged jets, built up one candidate at a time.
class JetOdds {
 public:
  explicit JetOdds(const Selection &selection) : selection(selection) { odds[0][0] = 1; }

  void add(double accepted, int flavour) {
    const double tagged = flavour == 5 ? 0.8 : flavour == 4 ? 0.2 : 0.01;
    for (int jets = SIZE - 1; jets >= 0; --jets)
      for (int tags = jets; tags >= 0; --tags) {
        const double moved = odds[jets][tags] * accepted;
        const int more = std::min(jets + 1, SIZE - 1);
        odds[jets][tags] -= moved;
        odds[more][std::min(tags + 1, more)] += moved * tagged;
        odds[more][tags] += moved * (1 - tagged);
      }
  }

  // `blur` is the relative width of the threshold in pT, as seen from this step.
  void add(const Pythia8::Vec4 &momentum, int flavour, double blur, double plateau) {
    const double central = std::clamp(0.5 + (2.5 - std::abs(momentum.eta())) / (2 * blur), 0., 1.);
    if (central > 0) add(plateau * central / (1 + std::pow(selection.jetPt / momentum.pT(), 1.7 / blur)), flavour);
  }

  // Missing a jet loses the event, but missing a tag only lowers its weight. `surprise` is the chance that
  // a jet taken for light turns out to hold a b quark, which makes for the heaviest events.
  double promise(int lost, double surprise) const {
    double enoughJets = 1e-9, enoughTags = 0, oneShort = 0;
    for (int jets = std::min(selection.jets + lost, SIZE - 1); jets < SIZE; ++jets)
      for (int tags = 0; tags <= jets; ++tags) {
        enoughJets += odds[jets][tags];
        if (tags >= selection.bJets + lost) enoughTags += odds[jets][tags];
        if (tags == selection.bJets + lost - 1) oneShort += odds[jets][tags];
      }
    const double surprising = enoughTags + 0.8 * oneShort;
    const double square = (1 - surprise) * enoughTags * enoughTags + surprise * surprising * surprising;
    return std::sqrt(square / enoughJets) + 0.01;
  }

 private:
  static constexpr int SIZE = 14;
  const Selection &selection;
  double odds[SIZE][SIZE] = {};
};

// Compares the worth of an event, its weight times its promise, with that of the events before it.
class Roulette {
 public:
  // The worth in units of the root mean square so far.
  double rank(double worth) {
    squares += worth * worth, ++played;
    return std::abs(worth) / std::sqrt(squares / played);
  }

  // Drops events of a rank under 1 at random. Returns the factor on the weight; zero for one that is dropped.
  static double play(double rank, Pythia8::Rndm &random) { return random.flat() < rank ? std::max(1., 1 / rank) : 0; }

 private:
  double squares = 0;
  long played = 0;
};

// Draws one of several tries at a random step, in proportion to its quality q.
class Draw {
 public:
  // Whether this try replaces the one drawn so far.
  bool offer(double quality, Pythia8::Rndm &random) {
    sum += quality, ++tries;
    const bool taken = quality > 0 && random.flat() * sum <= quality;
    if (taken) drawn = quality;
    return taken;
  }

  double meanQuality() const { return sum / tries; }
  // The factor mean(q) / q on the weight keeps the true rate of every outcome with q > 0.
  double factor() const { return meanQuality() / drawn; }

 private:
  double sum = 0, drawn = 1;
  int tries = 0;
};
