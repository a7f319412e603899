# Writes only what the searches read, and skips the modules that nothing then depends on.
# briki sets Truth to the decay tree of the hard process, or to every particle for HepMC input.
set TreeWriter::Branch "
  $Truth Particle GenParticle
  HCal/eflowTracks EFlowTrack Track
  ECal/eflowPhotons EFlowPhoton Tower
  HCal/eflowNeutralHadrons EFlowNeutralHadron Tower
  UniqueObjectFinder/jets Jet Jet
  UniqueObjectFinder/electrons Electron Electron
  UniqueObjectFinder/photons Photon Photon
  UniqueObjectFinder/muons Muon Muon
  MissingET/momentum MissingET MissingET
"
foreach unused {ChargedHadronFilter NeutrinoFilter GenJetFinder GenMissingET FatJetFinder TauTagging ScalarHT} {
  set needed {}
  foreach step $ExecutionPath {
    if {[string compare $step $unused]} { lappend needed $step }
  }
  set ExecutionPath $needed
}
