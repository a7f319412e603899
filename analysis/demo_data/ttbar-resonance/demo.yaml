# A 1 TeV resonance of 40% width against top pairs with a top above 250 GeV, at 13 TeV.
search: ttbar-resonance
regions: [boosted]
luminosity: 36.1 /fb

# The files are real MadGraph, Pythia and Delphes events, but few, and skimmed.
samples:
  ttbar-hard:
    files: samples/ttbar-hard.root
    cross_section: 86287.2 fb
    filter_efficiency: 0.197
  rho-1000-40:
    files: samples/rho-1000-40.root
    cross_section: 57.5045 fb
    filter_efficiency: 0.159
    signal: {mass: 1000, width: 0.4}

networks:
  pretrained: {}
