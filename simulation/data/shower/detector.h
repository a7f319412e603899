// Hands Pythia's events to Delphes, which writes them to a ROOT file.
#pragma once

#include <Pythia8/Pythia.h>
#include <TClonesArray.h>
#include <TDatabasePDG.h>
#include <TFile.h>
#include <TObjArray.h>
#include <TRandom.h>
#include <TTree.h>

#include "ExRootAnalysis/ExRootConfReader.h"
#include "ExRootAnalysis/ExRootTreeBranch.h"
#include "ExRootAnalysis/ExRootTreeWriter.h"
#include "classes/DelphesClasses.h"
#include "classes/DelphesFactory.h"
#include "modules/Delphes.h"

// Whether two objects are made, at any depth, of a common one. Delphes asks this for each pair of a jet and a
// lepton or photon, and its own answer walks the same pairs of parts many times over. This takes its place.
Bool_t Candidate::Overlaps(const Candidate *other) const {
  const auto anyPart = [](const auto &self, const Candidate *whole, const auto &test) -> bool {
    if (test(whole->GetUniqueID())) return true;
    for (int i = 0; whole->fArray && i < whole->fArray->GetEntriesFast(); ++i)
      if (self(self, static_cast<const Candidate *>(whole->fArray->UncheckedAt(i)), test)) return true;
    return false;
  };
  std::vector<UInt_t> parts;
  anyPart(anyPart, other, [&](UInt_t part) { return parts.push_back(part), false; });
  std::sort(parts.begin(), parts.end());
  return anyPart(anyPart, this, [&](UInt_t part) { return std::binary_search(parts.begin(), parts.end(), part); });
}

class Detector {
 public:
  Detector(const char *cardPath, const char *outputPath) : file(outputPath, "RECREATE"), writer(&file, "Delphes") {
    events = writer.NewBranch("Event", HepMCEvent::Class());
    card.ReadFile(cardPath);
    delphes.SetConfReader(&card);
    delphes.SetTreeWriter(&writer);
    all = delphes.ExportArray("allParticles");
    stable = delphes.ExportArray("stableParticles");
    partons = delphes.ExportArray("partons");
    resonances = delphes.ExportArray("resonances");
    delphes.InitTask();
  }

  // Fills the branches. The same seed gives the same response.
  void simulate(const Pythia8::Event &event, unsigned seed) {
    writer.Clear();
    delphes.Clear();
    gRandom->SetSeed(seed);
    for (int i = 1; i < event.size(); ++i) add(event[i]);
    addResonances(event);
    delphes.ProcessTask();
  }

  // One collection of the event that was simulated last.
  template <class Object>
  std::vector<const Object *> collection(const std::string &name) {
    const TBranch *branch = writer.GetTree()->GetBranch(name.c_str());
    if (!branch) throw std::runtime_error("'filter' needs a detector card that writes the branch " + name);
    std::vector<const Object *> objects;
    for (const TObject *object : **reinterpret_cast<TClonesArray **>(branch->GetAddress()))
      objects.push_back(static_cast<const Object *>(object));
    return objects;
  }

  void write(Pythia8::Pythia &pythia, long number, double weight) {
    describe(pythia, number, weight);
    writer.Fill();
  }

  void finish() {
    delphes.FinishTask();
    writer.Write();
    if (file.TestBit(TFile::kWriteError)) throw std::runtime_error("cannot write the file. Is the disk full?");
  }

 private:
  TFile file;
  ExRootTreeWriter writer;
  // Never destroyed: that would abort the program before it could print the error in a faulty card.
  ExRootConfReader &card = *new ExRootConfReader;
  Delphes &delphes = *new Delphes;
  ExRootTreeBranch *events;
  TObjArray *all, *stable, *partons, *resonances;

  void describe(Pythia8::Pythia &pythia, long number, double weight) {
    const Pythia8::Info &info = pythia.info;
    auto &event = *static_cast<HepMCEvent *>(events->NewEntry());
    event.Number = number, event.Weight = weight, event.ProcessID = pythia.getLHAupPtr()->idProcess();
    event.MPI = info.nMPI(), event.Scale = info.QRen(), event.ScalePDF = info.QFac();
    event.AlphaQED = info.alphaEM(), event.AlphaQCD = info.alphaS();
    event.ID1 = info.id1(), event.X1 = info.x1(), event.PDF1 = info.pdf1();
    event.ID2 = info.id2(), event.X2 = info.x2(), event.PDF2 = info.pdf2();
    event.CrossSection = event.CrossSectionError = event.ReadTime = event.ProcTime = 0;
  }

  void add(const Pythia8::Particle &particle) {
    Candidate *made = delphes.GetFactory()->NewCandidate();
    made->PID = particle.id(), made->Status = particle.statusHepMC();
    made->Charge = particle.chargeType() / 3, made->Mass = particle.m();
    made->M1 = particle.mother1() - 1, made->M2 = particle.mother2() - 1;
    made->D1 = particle.daughter1() - 1, made->D2 = particle.daughter2() - 1;
    made->Momentum.SetPxPyPzE(particle.px(), particle.py(), particle.pz(), particle.e());
    made->Position.SetXYZT(particle.xProd(), particle.yProd(), particle.zProd(), particle.tProd());
    made->DecayPosition.SetXYZT(particle.xDec(), particle.yDec(), particle.zDec(), particle.tDec());
    all->Add(made);
    // As in Delphes' own readers, a particle that ROOT does not know leaves no trace in the detector.
    if (!TDatabasePDG::Instance()->GetParticle(particle.id())) return;
    if (particle.isFinal())
      stable->Add(made);
    else if (particle.idAbs() <= 5 || particle.idAbs() == 15 || particle.id() == 21)
      partons->Add(made);
  }

  // The decay tree of the hard process: each resonance as it decays, and its direct products.
  // Mother and daughter indices point into this short list.
  void addResonances(const Pythia8::Event &event) {
    std::vector<int> origins;
    const auto keep = [&](int origin, int mother) {
      const int last = event[origin].statusAbs() == 22 ? event[origin].iBotCopyId() : origin;
      auto *copy = static_cast<Candidate *>(all->At(last - 1)->Clone());
      copy->M1 = mother, copy->M2 = copy->D1 = copy->D2 = -1;
      resonances->Add(copy);
      origins.push_back(origin);
    };
    for (int i = 1; i < event.size(); ++i)
      if (event[i].statusAbs() == 22 && event[event[i].mother1()].statusAbs() == 21) keep(i, -1);
    for (size_t position = 0; position < origins.size(); ++position) {
      if (event[origins[position]].statusAbs() != 22) continue;
      auto &parent = *static_cast<Candidate *>(resonances->At(position));
      parent.D1 = origins.size();
      for (int daughter : event[event[origins[position]].iBotCopyId()].daughterList()) keep(daughter, position);
      parent.D2 = origins.size() - 1;
    }
  }
};
