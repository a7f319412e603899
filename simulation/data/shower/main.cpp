// Usage: shower PYTHIA_SETTINGS DELPHES_CARD OUTPUT.root TALLIES.json
// Takes a Les Houches file through Pythia 8 and Delphes, with forced decays and a filter between them.
#include <Pythia8/Pythia.h>
#include <Pythia8Plugins/JetMatching.h>

#include "decays.h"
#include "detector.h"
#include "filter.h"

static void run(const char *settings, const char *card, const char *output, const char *talliesPath) {
  Pythia8::Pythia pythia("", false);
  for (auto name : {"Briki:filter", "Briki:placeholders", "Briki:unweighted"}) pythia.settings.addFlag(name, false);
  for (auto name : {"Briki:jets", "Briki:b_jets"}) pythia.settings.addMode(name, 0, false, false, 0, 0);
  for (auto name : {"Briki:lepton_pt", "Briki:isolation", "Briki:jet_pt"})
    pythia.settings.addParm(name, 1, false, false, 0, 0);
  pythia.settings.addParm("Briki:boosted", 0, false, false, 0, 0);
  pythia.settings.addWord("Briki:force", "none");
  if (!pythia.readFile(settings)) throw std::runtime_error("Pythia refused a setting");

  const Selection selection(pythia);
  const auto decays = std::make_shared<Decays>(pythia, selection);
  pythia.addUserHooksPtr(decays);
  if (pythia.flag("JetMatching:merge")) pythia.addUserHooksPtr(std::make_shared<Pythia8::JetMatchingMadgraph>());
  if (!pythia.init()) throw std::runtime_error("Pythia could not start");

  Detector detector(card, output);
  Filter filter(pythia, selection, detector);
  Tallies &tallies = decays->tallies;
  long written = 0, failures = 0;
  while (true) {
    if (!pythia.next()) {
      if (pythia.info.atEndOfFile()) break;
      if (++failures > 10 + tallies.events / 100) throw std::runtime_error("Pythia failed on over 1% of events");
      continue;
    }
    tallies.matched += decays->hardWeight;
    if (const double factor = filter.apply(decays->weight, decays->products); factor > 0) {
      const float weight = decays->weight * factor;  // as rounded in the file
      detector.write(pythia, tallies.events, weight);
      tallies.written += weight;
      ++written;
    }
  }
  detector.finish();
  pythia.stat();
  std::ofstream(talliesPath) << std::setprecision(17) << "{\"events\": " << tallies.events
                             << ", \"entries\": " << written << ", \"generated\": " << tallies.generated
                             << ", \"forced\": " << tallies.forced << ", \"showered\": " << tallies.showered
                             << ", \"matched\": " << tallies.matched << ", \"written\": " << tallies.written << "}\n";
}

int main(int count, char *arguments[]) {
  try {
    if (count != 5) throw std::runtime_error("expected four arguments");
    run(arguments[1], arguments[2], arguments[3], arguments[4]);
  } catch (const std::exception &error) {
    std::cout << "Error: " << error.what() << std::endl;
    return 1;
  }
}
