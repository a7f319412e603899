# The detector of arXiv:1906.02810, as changes to Delphes' CMS card, whose jets have R = 0.5 already.
source stock/delphes_card_CMS.tcl
source briki/slim.inc

set BTagging::EfficiencyFormula {0 1.0/134 4 1.0/6 5 0.77}
set ElectronIsolation::DeltaRMax 0.2
set MuonIsolation::DeltaRMax 0.3
