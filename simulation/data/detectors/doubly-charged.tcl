# The detector of arXiv:2304.09195, as changes to Delphes' ATLAS card.
source stock/delphes_card_ATLAS.tcl
source briki/slim.inc

set FastJetFinder::ParameterR 0.4
set BTagging::EfficiencyFormula {0 0.01 4 0.2 5 0.8}

# pT / (pT + sum) > 0.7 is sum / pT < 3/7. The cut must stand here, not only in the analysis,
# since Delphes drops every jet that holds an accepted lepton.
set ElectronIsolation::DeltaRMax 0.3
set ElectronIsolation::PTRatioMax 0.428571
set MuonIsolation::DeltaRMax 0.3
set MuonIsolation::PTRatioMax 0.428571
