# Pairs of doubly charged scalars of 400 GeV against their three main backgrounds, at 14 TeV.
search: doubly-charged
luminosity: 3000 /fb
objects: {b_tag: weighted}

# The files are real MadGraph, Pythia and Delphes events, but few, and skimmed.
samples:
  four-tops:
    files: samples/four-tops.root
    cross_section: 11.7 fb
    filter_efficiency: 0.0362
  ttv:
    files: samples/ttv.root
    cross_section: 1600 fb
    filter_efficiency: 0.00194
  tth:
    files: samples/tth.root
    cross_section: 560 fb
    filter_efficiency: 0.00271
  spp-400:
    files: samples/spp-400.root
    cross_section: 5.05341 fb
    filter_efficiency: 0.0284
    signal: {mass: 400}

networks:
  retrained: {architecture: dense, feature_layers: [64, 64], learning_rate: 0.001}
